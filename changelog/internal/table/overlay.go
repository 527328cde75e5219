package table

import (
	"bytes"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// Overlay is what a walk over the delegate would miss: the points or rows of one
// state that were dirty at one instant, in order. The table has no order of its own.
type Overlay struct {
	// End is the key up to which it lists them. It is empty in the zero value.
	End []byte

	data []byte
	// ends says where in the data each of the keys still to come ends, after start.
	ends  []int
	start int
	key   []byte
}

// List fills an overlay from a key on, which may be cut short anywhere after its header.
// It goes as far as the shard does, or as a small part of the budget allows.
func (t *Table) List(o *Overlay, from []byte) {
	s, state, a := t.shardOf(from), bytekey.StateOf(from), &t.arena
	space := sortings.Get().(*sorting)
	defer sortings.Put(space)
	list := &space.entries
	list.Truncate(0)
	rowAt := func(item uint32) []byte {
		key := a.at(address(item)).key()
		rowSize, _ := bytekey.RowSize(key)
		return key[:rowSize]
	}
	keyOf := func(item uint32) []byte { return rowAt(item)[bytekey.HeaderSize:] }
	end := statebackend.AppendHeader(nil, t.groupsOf(s.number).End, 0)
	size, limit := 0, 64*a.maxChunk
	for number := range a.queue {
		if c := &a.chunks.values[number]; int(c.shard) != s.number || c.newest < s.applied || c.states&stateBit(from) == 0 {
			continue
		}
		a.eachEntry(number, func(at spot) {
			if w := at.word(); w.stamp() < s.applied || w.is(absent) || bytekey.StateOf(at.key()) != state {
				return
			}
			row := rowAt(uint32(at.addr))
			if bytes.Compare(row, from) < 0 && !bytes.HasPrefix(from, row) || bytes.Compare(row, end) >= 0 {
				return
			}
			list.Add(uint32(at.addr), classOf(row))
			if size += len(row) + 32; size > limit {
				list.Sort(keyOf)
				list.Truncate((list.Len() + 1) / 2)
				size, end = size/2, bytekey.PrefixEnd(append(end[:0], rowAt(list.At(list.Len()-1))...))
			}
		})
	}
	list.Sort(keyOf)
	*o = Overlay{End: end, data: make([]byte, 0, max(0, size-32*list.Len())), ends: make([]int, 0, list.Len())}
	var last []byte
	for i := range list.Len() {
		if row := rowAt(list.At(i)); !bytes.Equal(row, last) {
			o.data, last = append(o.data, row...), row
			o.ends = append(o.ends, len(o.data))
		}
	}
}

// VisitOverlay visits the present keys that the table now has in an overlay's points
// or rows, from lower up to upper. It reports whether the visitor wants more.
// The overlay then goes on from there, so lower must never fall.
func (t *Table) VisitOverlay(o *Overlay, lower, upper []byte, visit statebackend.Visitor) bool {
	for ; len(o.ends) > 0; o.start, o.ends = o.ends[0], o.ends[1:] {
		row := o.data[o.start:o.ends[0]]
		if bytes.Compare(row, upper) >= 0 {
			break
		}
		var span statebackend.Span
		if bytes.HasPrefix(lower, row) {
			span.Lower = lower[len(row):]
		} else if bytes.Compare(row, lower) < 0 {
			continue
		}
		if bytes.HasPrefix(upper, row) {
			span.Upper = upper[len(row):]
		}
		if more := t.visitKnown(o, row, span, visit); !more || span.Upper != nil {
			return more
		}
	}
	return true
}

func (t *Table) visitKnown(o *Overlay, key []byte, span statebackend.Span, visit statebackend.Visitor) bool {
	s := t.shardOf(key)
	at := t.find(s, key)
	if at.entry == nil {
		return true
	}
	if isPoint(key) {
		t.Steps++
		return len(span.Lower) > 0 || !at.word().present() || visit(key, at.value())
	}
	var r row
	r.at(t, s, at)
	whole := func(name, value []byte) bool {
		o.key = append(append(o.key[:0], key...), name...)
		return visit(o.key, value)
	}
	for i := r.locate(span.Lower); r.overlaps(i, span); i++ {
		if !t.scanPage(r.page(i), span, whole) {
			return false
		}
	}
	return true
}
