package table

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/keysort"
	"github.com/cairn-state/cairn/statebackend"
)

// minBatch is the dirty memory that makes a batch worth what a delegate spends on each.
const minBatch = 4 << 20

// Batch is the dirty cells of some neighbouring shards, as they were at one instant.
// It copies nothing: the entries are frozen where they lie, and one that is to
// change moves. So another goroutine may read it, until it is handed to Applied.
type Batch struct {
	// Bytes is the memory of the cells.
	Bytes int

	shards []shard
	until  segment.Stamp
	chunks []frozenChunk
	// withDeletes lists the numbers of some of them.
	withDeletes []int
}

// frozenChunk has the batch's cells from a stamp on, among others.
type frozenChunk struct {
	data []byte
	from segment.Stamp
}

// slices divides the shards into runs that make good batches.
func (t *Table) slices() (slices [][]shard) {
	width, dirty := 1, t.Dirty()
	for width < len(t.shards) && dirty/len(t.shards)*width < minBatch {
		width *= 2
	}
	for first := 0; first < len(t.shards); first += width {
		if slice := t.shards[first:min(first+width, len(t.shards))]; dirtyIn(slice) > 0 {
			slices = append(slices, slice)
		}
	}
	return slices
}

func dirtyIn(shards []shard) (size int) {
	for i := range shards {
		size += shards[i].dirty
	}
	return size
}

// FreezeAll returns batches with every change so far. The open segment must be empty.
func (t *Table) FreezeAll() (batches []*Batch) {
	for _, slice := range t.slices() {
		batches = append(batches, t.freeze(slice))
	}
	return batches
}

// FreezeMost returns the one batch that frees the most memory.
// There must be something dirty, and the open segment must be empty.
func (t *Table) FreezeMost() *Batch {
	var most []shard
	for _, slice := range t.slices() {
		if dirtyIn(slice) > dirtyIn(most) {
			most = slice
		}
	}
	return t.freeze(most)
}

func (t *Table) freeze(shards []shard) *Batch {
	b := &Batch{Bytes: dirtyIn(shards), shards: shards, until: t.log.Start()}
	for _, number := range t.arena.queue {
		c := &t.arena.chunks.values[number]
		if i := int(c.shard) - shards[0].number; i >= 0 && i < len(shards) && c.newest >= shards[i].frozen {
			c.frozenUntil, c.frozenSize = b.until, int32(len(c.data))
			b.chunks = append(b.chunks, frozenChunk{c.data, shards[i].frozen})
			if c.deletes {
				b.withDeletes, c.deletes = append(b.withDeletes, number), false
			}
		}
	}
	for i := range shards {
		shards[i].frozen, shards[i].dirty = b.until, 0
	}
	return b
}

// Applied notes that the delegate has a batch. It must have them in the order of their making.
func (t *Table) Applied(b *Batch) {
	t.unpruned = append(t.unpruned, b.withDeletes...)
	for i := range b.shards {
		b.shards[i].applied = b.until
	}
}

// sorting is the working space of Changes.
type sorting struct{ entries, graves keysort.List }

var sortings = sync.Pool{New: func() any { return new(sorting) }}

func (b *Batch) at(item uint32) entry {
	return b.chunks[address(item).chunk()].data[address(item).offset():]
}

// classOf returns the header of a key, as a number. What follows is the key to sort by.
func classOf(key []byte) uint64 {
	return uint64(binary.BigEndian.Uint16(key))<<32 | uint64(bytekey.StateOf(key))
}

func (b *Batch) sort(s *sorting) {
	s.entries.Truncate(0)
	s.graves.Truncate(0)
	for number, c := range b.chunks {
		for offset := 0; offset < len(c.data); {
			e := entry(c.data[offset:])
			if w, list := e.word(), &s.entries; w.stamp() >= c.from {
				if w.is(grave) {
					list = &s.graves
				}
				list.Add(uint32(addressOf(number, offset)), classOf(e.key()))
			}
			offset += e.size()
		}
	}
	keyOf := func(item uint32) []byte { return b.at(item).key()[bytekey.HeaderSize:] }
	s.entries.Sort(keyOf)
	s.graves.Sort(keyOf)
}

// Changes yields the changes in order of key. Each is lent until the next.
func (b *Batch) Changes(yield func(statebackend.Change) bool) {
	s := sortings.Get().(*sorting)
	defer sortings.Put(s)
	b.sort(s)
	graves := 0
	// gravesBelow yields the graves up to a key, whose own cell is the newer, or all of them for nil.
	gravesBelow := func(key []byte) bool {
		for ; graves < s.graves.Len(); graves++ {
			deleted := b.at(s.graves.At(graves)).key()
			if order := bytes.Compare(deleted, key); key != nil && order > 0 {
				break
			} else if order != 0 && !yield(statebackend.Change{Key: deleted, Delete: true}) {
				return false
			}
		}
		return true
	}
	change := func(key, value []byte, w word) bool {
		return (graves == s.graves.Len() || gravesBelow(key)) && yield(statebackend.Change{Key: key, Value: value, Delete: w.is(absent)})
	}
	var key []byte
	for i := range s.entries.Len() {
		item := s.entries.At(i)
		e := b.at(item)
		if !e.word().is(paged) {
			if !change(e.key(), e.value(), e.word()) {
				return
			}
			continue
		}
		p, from := pageOf(e), b.chunks[address(item).chunk()].from
		rowSize, _ := bytekey.RowSize(e.key())
		key = append(key[:0], e.key()[:rowSize]...)
		for j := range p.length() {
			if name, value, w := p.read(j); w.stamp() >= from {
				if key = append(key[:rowSize], name...); !change(key, value, w) {
					return
				}
			}
		}
	}
	gravesBelow(nil)
}
