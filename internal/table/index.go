package table

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/offheap"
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
func (ix *index) free()                  { offheap.Free(ix.slots) }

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
	*ix = index{slots: offheap.Alloc(slots * slotSize), mask: slots - 1, shift: 64 - bits.Len(uint(slots-1))}
	clear(ix.slots)
	for i := range len(old.slots) / slotSize {
		if slot := old.get(i); slot != 0 {
			ix.add(slot)
		}
	}
	old.free()
}

// place is the outcome of a lookup. It holds until another entry is added or removed.
type place struct {
	entry entry // nil if there is none
	slot  int
	hash  uint64 // the lower half is zero
}

func hashOf(key []byte) uint64 { return xxh3.Hash(key) >> 32 << 32 }

func (t *Table) find(key []byte) place {
	hash := hashOf(key)
	for i := t.index.home(hash); ; i = (i + 1) & t.index.mask {
		slot := t.index.get(i)
		if slot == 0 {
			return place{hash: hash}
		}
		if (slot^hash)>>32 == 0 {
			if e := t.arena.at(address(slot)); bytes.Equal(e.key(), key) {
				return place{entry: e, slot: i, hash: hash}
			}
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
	at.entry, at.slot = e, t.index.add(at.hash|uint64(addr))
}

// move copies an entry to the head of the arena, with room for a value of the given size.
func (t *Table) move(at *place, room int) {
	old := at.entry
	size := entrySize(len(old.key()), room)
	addr := t.arena.alloc(size)
	at.entry = t.arena.at(addr)
	copy(at.entry, old[:old.keyEnd()+old.valueSize()])
	at.entry.setSize(size)
	t.arena.kill(old)
	t.index.set(at.slot, at.hash|uint64(addr))
}

func (t *Table) remove(at place) {
	t.disenrol(at.entry)
	t.arena.kill(at.entry)
	t.index.remove(at.slot)
}
