package table

import (
	"bytes"
	"encoding/binary"
	"iter"
	"sync"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/keysort"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/statebackend"
)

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

func (b *Batch) sort(s *sorting, turn *rightofway.Turn) {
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
		turn.Did(len(c.data) / 8) // most of an entry is not read
	}
	keyOf := func(item uint32) []byte {
		key := b.at(item).key()
		turn.Did(len(key))
		return key[bytekey.HeaderSize:]
	}
	s.entries.Sort(keyOf)
	s.graves.Sort(keyOf)
}

// Changes yields the changes in order of key. Each is lent until the next. Sorting them is bulk work, paced by turn.
func (b *Batch) Changes(turn *rightofway.Turn) iter.Seq[statebackend.Change] {
	return func(yield func(statebackend.Change) bool) {
		s := sortings.Get().(*sorting)
		defer sortings.Put(s)
		b.sort(s, turn)
		b.merge(s, yield)
	}
}

// merge yields the cells of the sorted entries, and the sorted graves among them.
func (b *Batch) merge(s *sorting, yield func(statebackend.Change) bool) {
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
