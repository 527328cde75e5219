package table

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	slotSize = 8
	minSlots = 16
)

// index is a hash table with linear probing. A slot holds half of a key's hash
// above its entry's address, or zero. The top bits of the hash choose the slot.
type index struct {
	slots []byte
	mask  int
	shift int
	count int
}

func (ix *index) get(i int) uint64       { return binary.LittleEndian.Uint64(ix.slots[i*slotSize:]) }
func (ix *index) set(i int, slot uint64) { binary.LittleEndian.PutUint64(ix.slots[i*slotSize:], slot) }
func (ix *index) home(slot uint64) int   { return int(slot >> (ix.shift & 63)) }
func (ix *index) free()                  { offheap.Random.Free(ix.slots) }

// add stores a slot, and returns where.
func (ix *index) add(slot uint64) int {
	i := ix.home(slot)
	for ix.get(i) != 0 {
		i = (i + 1) & ix.mask
	}
	ix.set(i, slot)
	ix.count++
	return i
}

// remove empties a slot, and closes the gap that would hide later ones.
func (ix *index) remove(gap int) {
	for i := (gap + 1) & ix.mask; ix.get(i) != 0; i = (i + 1) & ix.mask {
		if slot := ix.get(i); (i-ix.home(slot))&ix.mask >= (i-gap)&ix.mask {
			ix.set(gap, slot)
			gap = i
		}
	}
	ix.set(gap, 0)
	ix.count--
}

func (ix *index) resize(slots int) {
	old := *ix
	*ix = index{slots: offheap.Random.Alloc(slots * slotSize), mask: slots - 1, shift: 64 - bits.Len(uint(slots-1))}
	clear(ix.slots)
	for i := range len(old.slots) / slotSize {
		if slot := old.get(i); slot != 0 {
			ix.add(slot)
		}
	}
	old.free()
}

// place is the outcome of a lookup. It holds until another entry is added or removed.
// At four words, it is the largest struct that the compiler keeps in registers.
type place struct {
	entry entry // nil if there is none
	slot  int32
	hash  uint32
}

func (at *place) slotFor(addr address) uint64 { return uint64(at.hash)<<32 | uint64(addr) }

// unknownSlot is the slot of an entry that was found without the index.
const unknownSlot = -1

func hashOf(key []byte) uint32 { return uint32(xxh3.Hash(key) >> 32) }

func (t *Table) find(key []byte) place { return t.probe(key, hashOf(key)) }

func (t *Table) probe(key []byte, hash uint32) place {
	for i := t.index.home(uint64(hash) << 32); ; i = (i + 1) & t.index.mask {
		slot := t.index.get(i)
		if slot == 0 {
			return place{hash: hash}
		}
		if uint32(slot>>32) != hash {
			continue
		}
		e := t.arena.at(address(slot))
		if statebackend.StateOf(key).Shape() == statebackend.Row && len(e) > 5*seatSize {
			// A row is searched member by member. Fetching its start at once saves a wait for each line.
			t.fetched += e[seatSize] + e[2*seatSize] + e[3*seatSize] + e[4*seatSize] + e[5*seatSize]
		}
		if bytes.Equal(e.key(), key) {
			return place{entry: e, slot: int32(i), hash: hash}
		}
	}
}

// insert adds an entry with an empty value, where find found none.
func (t *Table) insert(at *place, key []byte, k kind, room int) {
	if slots := t.index.mask + 1; 4*t.index.count >= 3*slots {
		t.index.resize(2 * slots)
	}
	size := entrySize(len(key), room)
	addr := t.arena.alloc(size)
	e := t.arena.at(addr)
	e.setWord(0)
	e.setValueSize(0)
	e.setSize(size)
	e.setKey(key)
	e.setKind(k)
	t.seats.count(e, +1)
	at.entry, at.slot = e, int32(t.index.add(at.slotFor(addr)))
}

// move copies an entry to the head of the arena, with room for a value of the given size.
func (t *Table) move(at *place, room int) {
	size := entrySize(len(at.entry.key()), room)
	t.relocate(at, t.arena.alloc(size), size)
}

func (t *Table) relocate(at *place, addr address, size int) {
	if at.slot == unknownSlot {
		*at = t.probe(at.entry.key(), at.hash)
	}
	e := t.arena.at(addr)
	copy(e, at.entry[:at.entry.keyEnd()+at.entry.valueSize()])
	e.setSize(size)
	t.seats.count(e, +1)
	t.vacate(at)
	t.index.set(int(at.slot), at.slotFor(addr))
	at.entry = e
}

// remove deletes an entry that find found.
func (t *Table) remove(at place) {
	t.disenrol(at.entry)
	t.vacate(&at)
	t.index.remove(int(at.slot))
}
