package table

import (
	"bytes"

	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

const (
	seatSize = prefetch.Line
	// A bench is the seats that one hash may have.
	seatsPerBench = 4
	benchSize     = seatsPerBench * seatSize
	// pointsPerChunk is how many points a chunk of seats is meant for.
	pointsPerChunk = maxChunk / seatSize / 2
)

// seating is a shard's short cut to small points. Reaching an entry through the index
// takes two fetches from memory, one after the other, and that is most of the
// cost of a hit. So while memory is plentiful, a small point that is used moves
// to a seat on the bench that its hash alone locates.
//
// Seats are ordinary entries, dead while free, and the index still refers to them.
// Only Trim passes their chunks by, until it gives the seating up.
type seating struct {
	chunks []seatChunk
	// small counts the points that fit a seat, and detours the lookups that reached one through the index.
	small, detours int
}

// seatChunk repeats the arena's slice of a chunk, which saves a hit one fetch.
type seatChunk struct {
	number int
	seats  []byte
}

// count is told of each point that comes or goes.
func (s *seating) count(size, sign int) {
	if size <= seatSize {
		s.small += sign
	}
}

func (s *seating) serves(key []byte) bool {
	return len(s.chunks) > 0 && len(key) <= seatSize-entryHeaderSize && isPoint(key)
}

// benchOf returns the first of a hash's seats. There must be a seating.
func (s *seating) benchOf(hash uint32) spot {
	const benchesPerChunk = maxChunk / benchSize
	bench := uint64(hash) * uint64(len(s.chunks)*benchesPerChunk) >> 32
	chunk, offset := &s.chunks[bench/benchesPerChunk], int(bench%benchesPerChunk*benchSize)
	return spot{chunk.seats[offset:], addressOf(chunk.number, offset), hash}
}

// findPoint is find for the use of a point: it tries the seats first, and may seat the entry.
func (t *Table) findPoint(s *shard, key []byte, hash uint32) spot {
	var free spot
	if s.seats.serves(key) {
		bench := s.seats.benchOf(hash)
		// Each hash has its own order, so that most points are in the first seat that they try.
		for i := range uint32(seatsPerBench) {
			offset := (hash ^ i) % seatsPerBench * seatSize
			seat := spot{bench.entry[offset:], bench.addr + address(offset/alignment), hash}
			if taken := !seat.has(dead); taken && bytes.Equal(seat.key(), key) {
				return seat
			} else if !taken && free.entry == nil {
				free = seat
			}
		}
	}
	at := t.probe(s, key, hash, pointFetch)
	if at.entry == nil || at.size() > seatSize {
		return at
	}
	if s.seats.detours++; free.entry == nil || t.isFrozen(s, free.addr) {
		return at
	}
	c := t.arena.chunkOf(free.addr)
	c.garbage, c.states = c.garbage-seatSize, c.states|stateBit(key)
	free.init(key, seatSize)
	return t.movePoint(s, at, free)
}

// reviewSeating sets up two seats for each small point, once enough lookups would
// have gained by that, and gives them up when the table is over limit or they stand empty.
// It returns the bytes that it set up, and leaves that for later if there is no effort to spend.
func (t *Table) reviewSeating(s *shard, limit, effort int) (made int) {
	seats := &s.seats
	if len(seats.chunks) > 0 && (t.Size() > limit || 8*seats.small < len(seats.chunks)*pointsPerChunk) {
		t.unseat(s)
	}
	if seats.detours < max(pointsPerChunk, seats.small/2) || effort <= 0 {
		return 0
	}
	seats.detours = 0
	chunks := seats.small / pointsPerChunk
	if chunks <= len(seats.chunks)*3/2 || t.arena.maxChunk < maxChunk || 2*chunks*maxChunk > limit/len(t.shards) || t.Size() > limit*3/4 {
		return 0
	}
	t.unseat(s)
	for range chunks {
		number := t.arena.addChunk(chunk{size: maxChunk, garbage: maxChunk, shard: uint8(s.number), seats: true})
		c := &t.arena.chunks.values[number]
		c.data = c.data[:maxChunk]
		for seat := entry(c.data); len(seat) > 0; seat = seat[seatSize:] {
			seat.init(nil, seatSize)
			seat.tag(dead)
		}
		seats.chunks = append(seats.chunks, seatChunk{number, c.data})
	}
	t.arena.seats += chunks * maxChunk
	return chunks * maxChunk
}

func (t *Table) unseat(s *shard) {
	for _, seats := range s.seats.chunks {
		c := &t.arena.chunks.values[seats.number]
		c.seats = false
		t.arena.seats, t.arena.garbage = t.arena.seats-maxChunk, t.arena.garbage+int(c.garbage)
	}
	s.seats.chunks = nil
}
