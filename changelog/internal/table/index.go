package table

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/sys/offheap"
)

const (
	slotSize = 8
	// slotCost is what an entry takes of an index that is usually full.
	slotCost = 2 * slotSize
	minSlots = 4
)

// index is a hash table with linear probing. A slot holds a key's hash above its
// entry's address, or zero. The top bits of the hash choose the slot.
type index struct {
	slots []byte
	mask  int
	shift int
	count int
}

func (ix *index) get(i int) uint64       { return binary.LittleEndian.Uint64(ix.slots[i*slotSize:]) }
func (ix *index) set(i int, slot uint64) { binary.LittleEndian.PutUint64(ix.slots[i*slotSize:], slot) }
func (ix *index) home(slot uint64) int   { return int(slot >> (ix.shift & 63)) }

// seek returns the first place from a slot's home on that holds want.
func (ix *index) seek(slot, want uint64) int {
	i := ix.home(slot)
	for ix.get(i) != want {
		i = (i + 1) & ix.mask
	}
	return i
}

func (ix *index) add(slot uint64) {
	ix.set(ix.seek(slot, 0), slot)
	ix.count++
}

// remove empties a slot, and closes the gap that would hide later ones.
func (ix *index) remove(slot uint64) {
	gap := ix.seek(slot, slot)
	for i := (gap + 1) & ix.mask; ix.get(i) != 0; i = (i + 1) & ix.mask {
		if slot := ix.get(i); (i-ix.home(slot))&ix.mask >= (i-gap)&ix.mask {
			ix.set(gap, slot)
			gap = i
		}
	}
	ix.set(gap, 0)
	ix.count--
}

// resize returns how much the memory grew.
func (ix *index) resize(pool *offheap.Pool, slots int) (grown int) {
	old := *ix
	*ix = index{slots: pool.Alloc(slots * slotSize), mask: slots - 1, shift: 64 - bits.Len(uint(slots-1))}
	clear(ix.slots)
	for i := range len(old.slots) / slotSize {
		if slot := old.get(i); slot != 0 {
			ix.add(slot)
		}
	}
	pool.Free(old.slots)
	return len(ix.slots) - len(old.slots)
}

// spot is where an entry is. At four words, it is the largest struct that the compiler keeps in registers.
type spot struct {
	entry // nil if there is none
	addr  address
	// hash is that of the key, if the spot came from the index.
	hash uint32
}

func (at spot) slot() uint64 { return uint64(at.hash)<<32 | uint64(at.addr) }

func hashOf(key []byte) uint32 { return uint32(xxh3.Hash(key) >> 32) }

// find looks up the first page of a row, or a point.
func (t *Table) find(s *shard, key []byte) spot { return t.probe(s, key, hashOf(key), pageFetch) }

func (t *Table) probe(s *shard, key []byte, hash uint32, fetch int) spot {
	ix := &s.index
	for i := ix.home(uint64(hash) << 32); ; i = (i + 1) & ix.mask {
		slot := ix.get(i)
		if slot == 0 {
			return spot{hash: hash}
		}
		if uint32(slot>>32) != hash {
			continue
		}
		e := t.arena.at(address(slot))
		if e.fetch(fetch); bytes.Equal(e.key(), key) {
			return spot{e, address(slot), hash}
		}
	}
}

// replace puts next in the index in place of what find gave, and lets it inherit the heat.
func (t *Table) replace(s *shard, old, next spot) spot {
	ix := &s.index
	if next.hash = old.hash; old.entry != nil {
		ix.set(ix.seek(old.slot(), old.slot()), next.slot())
		next.tag(old.entry[tagsAt] & maxHeat)
		t.kill(s, old)
		return next
	}
	if slots := ix.mask + 1; 4*ix.count >= 3*slots {
		t.overhead += ix.resize(t.arena.Random, 2*slots)
	}
	ix.add(next.slot())
	return next
}

// remove deletes an entry that find found.
func (t *Table) remove(s *shard, at spot) {
	ix := &s.index
	ix.remove(at.slot())
	t.kill(s, at)
	if slots := ix.mask + 1; slots > minSlots && ix.count < slots/16 {
		t.overhead += ix.resize(t.arena.Random, max(minSlots, slots/4))
	}
}
