package table

import (
	"bytes"

	"github.com/cairn-state/cairn/statebackend"
)

const (
	// seatSize is a cache line.
	seatSize      = 64
	pairSize      = 2 * seatSize
	pairsPerChunk = maxChunk / pairSize
	// Fewer entries than minSeated stay in the processor's cache anyway.
	minSeated = 16 << 10
)

// seating is a short cut to small points. Reaching an entry through the index
// takes two fetches from memory, one after the other, and that is most of the
// cost of a hit. So while memory is plentiful, a small point that is used moves
// to one of two seats that its hash alone locates.
//
// Seats are ordinary entries in chunks of the arena, dead while free, and the
// index still refers to them. To give seating up, its chunks just join the queue.
type seating struct {
	chunks []seatChunk
	pairs  uint64
	free   int
	// candidates counts the entries that fit a seat, and detours the lookups that
	// reached one through the index.
	candidates, detours int
}

// seatChunk repeats the arena's pointer to a chunk, which saves a hit one fetch.
type seatChunk struct {
	number int
	seats  *[maxChunk]byte
}

func (e entry) fitsSeat() bool { return e.size() <= seatSize && e.kind() == point }

func (s *seating) count(e entry, delta int) {
	if e.fitsSeat() {
		s.candidates += delta
	}
}

func (s *seating) size() int { return len(s.chunks) * maxChunk }

// pairOf returns a hash's two seats, and the address of the first.
func (s *seating) pairOf(hash uint32) (entry, address) {
	pair := uint64(hash) * s.pairs >> 32
	chunk, offset := s.chunks[pair/pairsPerChunk], int(pair%pairsPerChunk*pairSize)
	return chunk.seats[offset:][:pairSize], addressOf(chunk.number, offset)
}

// lookup is find for the use of a key: it tries the seats first, and may seat the entry.
func (t *Table) lookup(key []byte) place {
	hash := hashOf(key)
	if t.seats.pairs == 0 || len(key) > seatSize-entryHeaderSize || statebackend.StateOf(key).Shape() != statebackend.Point {
		return t.detour(key, hash)
	}
	first, addr := t.seats.pairOf(hash)
	second := first[seatSize:]
	firstFree, secondFree := first.kind() == dead, second.kind() == dead // both fetches start here
	if !firstFree && bytes.Equal(first.key(), key) {
		return place{entry: first, slot: unknownSlot, hash: hash}
	}
	if !secondFree && bytes.Equal(second.key(), key) {
		return place{entry: second, slot: unknownSlot, hash: hash}
	}
	at := t.detour(key, hash)
	if at.entry != nil && at.entry.fitsSeat() && (firstFree || secondFree) {
		if !firstFree {
			addr += seatSize / alignment
		}
		t.relocate(&at, addr, seatSize)
		t.seats.free--
	}
	return at
}

func (t *Table) detour(key []byte, hash uint32) place {
	at := t.probe(key, hash)
	if at.entry != nil && at.entry.fitsSeat() {
		t.seats.detours++
	}
	return at
}

// vacate makes an entry's space free: as a seat if it is one, and else as garbage.
func (t *Table) vacate(at *place) {
	t.lastRead = place{}
	t.seats.count(at.entry, -1)
	if t.seats.pairs > 0 && at.entry.size() == seatSize {
		if pair, _ := t.seats.pairOf(at.hash); &at.entry[0] == &pair[0] || &at.entry[0] == &pair[seatSize] {
			at.entry.setKind(dead)
			t.seats.free++
			return
		}
	}
	t.arena.kill(at.entry)
}

// reviewSeating sets up two seats for each candidate, once enough lookups would
// have gained by that, and gives them up when the table is over limit.
func (t *Table) reviewSeating(limit int) {
	s := &t.seats
	if t.Size() > limit {
		t.unseat()
	}
	if s.detours < max(minSeated, s.candidates/2) {
		return
	}
	s.detours = 0
	size := min(s.candidates*pairSize, limit/2)
	if s.candidates < minSeated || size < s.candidates*seatSize || size < s.size()*3/2 || t.Size()+size > limit*7/8 {
		return
	}
	t.unseat()
	for range size / maxChunk {
		number := t.arena.newChunk(maxChunk)
		chunk := t.arena.chunks[number-1][:maxChunk]
		for seat := entry(chunk); len(seat) > 0; seat = seat[seatSize:] {
			seat.setSize(seatSize)
			seat.setKind(dead)
		}
		t.arena.chunks[number-1], s.chunks = chunk, append(s.chunks, seatChunk{number, (*[maxChunk]byte)(chunk)})
	}
	s.pairs, s.free = uint64(s.size()/pairSize), s.size()/seatSize
}

func (t *Table) unseat() {
	s := &t.seats
	for _, chunk := range s.chunks {
		t.arena.enqueue(chunk.number)
	}
	t.arena.garbage += s.free * seatSize
	*s = seating{candidates: s.candidates}
}
