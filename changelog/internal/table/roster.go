package table

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/google/btree"

	"github.com/cairn-state/cairn/statebackend"
)

const rosterDegree = 8

// rosterKey has the start of its key at hand, so that most comparisons fetch nothing more.
type rosterKey struct {
	words [3]uint64
	key   []byte
}

func rosterKeyOf(key []byte) rosterKey {
	var start [24]byte
	copy(start[:], key)
	order := binary.BigEndian
	return rosterKey{[3]uint64{order.Uint64(start[:]), order.Uint64(start[8:]), order.Uint64(start[16:])}, key}
}

func (a rosterKey) less(b rosterKey) bool {
	for i, word := range a.words {
		if word != b.words[i] {
			return word < b.words[i]
		}
	}
	return bytes.Compare(a.key, b.key) < 0
}

func rosterCost(key []byte) int { return heapFactor * (len(key) + 64) }

// Watch keeps the entries of a state in order from now on, for Keys. States that
// nobody walks pay nothing. The first call for a state passes over the whole table.
func (t *Table) Watch(state statebackend.StateID) {
	if slices.Contains(t.watched, state) {
		return
	}
	if t.roster == nil {
		t.roster = btree.NewG(rosterDegree, rosterKey.less)
	}
	t.watched = append(t.watched, state)
	for _, chunk := range t.arena.chunks {
		for rest := entry(chunk); len(rest) > 0; rest = rest[rest.size():] {
			if rest.kind() != dead && statebackend.StateOf(rest.key()) == state && !t.redundant(rest) {
				t.enrol(rest)
			}
		}
	}
}

func (t *Table) enrol(e entry) {
	if !e.has(tagEnrolled) && slices.Contains(t.watched, statebackend.StateOf(e.key())) {
		e.tag(tagEnrolled)
		t.roster.ReplaceOrInsert(rosterKeyOf(bytes.Clone(e.key())))
		t.rosterBytes += rosterCost(e.key())
	}
}

func (t *Table) disenrol(e entry) {
	if e.has(tagEnrolled) {
		e.untag(tagEnrolled)
		t.roster.Delete(rosterKeyOf(e.key()))
		t.rosterBytes -= rosterCost(e.key())
	}
}

// redundant reports whether a walk can do without an entry. A walk over a whole
// table does not read the delegate.
func (t *Table) redundant(e entry) bool {
	switch e.kind() {
	case point:
		return !t.dirty(e.stamp()) && (!t.whole || e.flags()&absent != 0)
	case shortRow:
		p := e.page()
		for at := 0; at < len(p.data); at = p.end(at) {
			if t.dirty(p.stamp(at)) || t.whole && !p.absent(at) {
				return false
			}
		}
		return true
	default:
		return false
	}
}

// Keys iterates over whole keys of a watched state, until the table changes. It
// yields at least the dirty ones, and all present ones if the table is whole.
type Keys struct {
	item  Item
	table *Table
	// lower is where the search for the next entry starts.
	lower, upper []byte
	members      Members
	// rowSize is how much of item.Key names the row being iterated, or 0.
	rowSize int
	key     []byte
}

// Keys starts it on a forward span within one key group and state. The lower
// bound is a header, or a key with a zero byte appended.
func (t *Table) Keys(it *Keys, span statebackend.Span) {
	it.table, it.lower, it.upper, it.rowSize = t, append(it.lower[:0], span.Lower...), span.Upper, 0
	if statebackend.StateOf(span.Lower).Shape() == statebackend.Point {
		return
	}
	if rowSize, ok := statebackend.RowSize(span.Lower); ok {
		if e := t.find(span.Lower[:rowSize]).entry; e != nil {
			it.enterRow(e, span.Lower[rowSize:])
		}
	}
}

func (it *Keys) enterRow(e entry, from []byte) {
	row := it.table.view(e)
	it.table.Members(&it.members, &row, statebackend.Span{Lower: from}, it.table.whole)
	it.key = append(it.key[:0], e.key()...)
	it.rowSize = len(it.key)
	it.lower = append(append(it.lower[:0], it.key...), 0)
}

// Next returns the next key, lent until the call after, or nil at the end.
func (it *Keys) Next() *Item {
	t := it.table
	for {
		if it.rowSize > 0 {
			if member := it.members.Next(); member != nil {
				it.key = append(it.key[:it.rowSize], member.Key...)
				it.item = Item{Key: it.key, Value: member.Value, Absent: member.Absent}
				return &it.item
			}
			it.rowSize = 0
		}
		var key []byte
		t.roster.AscendRange(rosterKeyOf(it.lower), rosterKeyOf(it.upper), func(next rosterKey) bool {
			key = next.key
			return false
		})
		if key == nil {
			return nil
		}
		t.Steps++
		switch e := t.find(key).entry; {
		case t.redundant(e):
			t.disenrol(e)
		case e.kind() == point:
			it.lower = append(append(it.lower[:0], key...), 0)
			it.item = Item{Key: e.key(), Value: e.value(), Absent: e.flags()&absent != 0}
			return &it.item
		default:
			it.enterRow(e, nil)
		}
	}
}
