package changelog

import (
	"bytes"
	"fmt"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/statebackend"
)

// rowBatch is how many members one step brings into the table, at most.
const rowBatch = 256

// scratch is the owner's reusable working space.
type scratch struct {
	members      table.Members
	keys         table.Keys
	lower, upper []byte
	frontier     []byte
}

// ScanRow visits the members of a row within a span, in order, with all writes so far.
//
// The table serves the part of the row that it has in full. A scan that needs more
// brings in the start of the row, which is all of a small one and where a queue is
// read. The rest of a large row streams past the table.
func (b *Backend) ScanRow(row []byte, members statebackend.Span, visit statebackend.Visitor) error {
	rowSize, err := b.check(row)
	if err != nil {
		return err
	}
	if rowSize != len(row) || statebackend.StateOf(row).Shape() == statebackend.Point {
		return fmt.Errorf("%.32x is not a row", row)
	}
	b.beforeRead()
	view := b.table.Row(row)
	if view.Complete {
		b.counts.hits++
		b.scanTable(&view, members, visit)
		return nil
	}
	return b.scanPartialRow(row, view, members, visit)
}

func (b *Backend) scanPartialRow(row []byte, view table.Row, span statebackend.Span, visit statebackend.Visitor) error {
	for extended := false; ; extended = true {
		if view.Complete || span.Upper != nil && bytes.Compare(span.Upper, view.Frontier) <= 0 {
			b.scanTable(&view, span, visit)
			return nil
		}
		adjoins := !span.Reverse && bytes.Compare(span.Lower, view.Frontier) <= 0
		if adjoins && len(view.Frontier) > 0 {
			if !b.scanTable(&view, statebackend.Span{Lower: span.Lower, Upper: view.Frontier}, visit) {
				if !extended {
					b.counts.hits++
				}
				return nil
			}
			span.Lower = view.Frontier
		}
		if !extended {
			b.counts.misses++
		}
		if extended && !adjoins || view.HeadExceeds(b.limits.rowHead) || b.crowded(row) {
			return b.streamRow(row, &view, span, visit)
		}
		advanced, err := b.extendRow(row, view.Frontier)
		if err != nil {
			return err
		}
		if view = b.table.Row(row); !advanced {
			return b.streamRow(row, &view, span, visit)
		}
	}
}

// crowded reports whether row is of a queue with so many key groups that their
// starts, which are read in turn, would push one another out of the table.
func (b *Backend) crowded(row []byte) bool {
	batch := min(rowBatch*2*entryOverhead, b.limits.rowHead)
	return statebackend.StateOf(row).Shape() == statebackend.Queue && b.config.Groups.Len() > b.limits.share/2/batch
}

// scanTable visits a span that the table has in full, and reports whether the visitor wants more.
func (b *Backend) scanTable(view *table.Row, span statebackend.Span, visit statebackend.Visitor) bool {
	members := &b.scratch.members
	b.table.Members(members, view, span, true)
	for member := members.Next(); member != nil; member = members.Next() {
		if !visit(member.Key, member.Value) {
			return false
		}
	}
	return true
}

// extendRow brings the members from a row's frontier on into the table, up to a
// batch. It reports false if the first is too large for that.
func (b *Backend) extendRow(row, frontier []byte) (advanced bool, err error) {
	var next []byte
	members, size := 0, 0
	err = b.readers[0].Scan(b.rowSpan(row, statebackend.Span{Lower: frontier}), func(key, value []byte) bool {
		if members == rowBatch || size > b.limits.rowHead || len(key)+len(value) > b.limits.largestCached {
			b.scratch.frontier = append(b.scratch.frontier[:0], key...)
			next = b.scratch.frontier[len(row):]
			return false
		}
		b.fill(key, len(row), value, true)
		members, size = members+1, size+len(key)+len(value)
		return true
	})
	if err != nil {
		return false, b.fail(err)
	}
	b.table.Cover(row, next)
	b.credit -= len(row) + entryOverhead
	return members > 0 || next == nil, nil
}

// rowSpan turns a span of members into one of keys, lent until the next call.
func (b *Backend) rowSpan(row []byte, members statebackend.Span) statebackend.Span {
	s := &b.scratch
	s.lower = append(append(s.lower[:0], row...), members.Lower...)
	s.upper = append(append(s.upper[:0], row...), members.Upper...)
	if members.Upper == nil {
		s.upper = prefixEnd(s.upper)
	}
	return statebackend.Span{Lower: s.lower, Upper: s.upper, Reverse: members.Reverse}
}

// prefixEnd changes prefix into the lowest key above all that begin with it.
// There is one, since no key group starts with 0xFF.
func prefixEnd(prefix []byte) []byte {
	for prefix[len(prefix)-1] == 0xFF {
		prefix = prefix[:len(prefix)-1]
	}
	prefix[len(prefix)-1]++
	return prefix
}

func (b *Backend) streamRow(row []byte, view *table.Row, span statebackend.Span, visit statebackend.Visitor) error {
	if span.Upper != nil && bytes.Compare(span.Lower, span.Upper) >= 0 {
		return nil
	}
	b.table.Members(&b.scratch.members, view, span, false)
	_, err := b.merge(b.rowSpan(row, span), len(row), b.scratch.members.Next, visit)
	return err
}

// merge visits a span of the delegate, less the first strip bytes of each key, with
// the table's items laid over it. It reports whether the visitor wants more.
func (b *Backend) merge(span statebackend.Span, strip int, next func() *table.Item, visit statebackend.Visitor) (more bool, err error) {
	item, more := next(), true
	visitItem := func() bool {
		if more = item.Absent || visit(item.Key, item.Value); more {
			item = next()
		}
		return more
	}
	if !b.table.Whole() {
		err = b.readers[0].Scan(span, func(key, value []byte) bool {
			key = key[strip:]
			for item != nil {
				order := bytes.Compare(item.Key, key)
				if order == 0 {
					return visitItem()
				} else if order > 0 != span.Reverse {
					break
				} else if !visitItem() {
					return false
				}
			}
			more = visit(key, value)
			return more
		})
		if err != nil {
			return false, b.fail(err)
		}
	}
	for more && item != nil {
		visitItem()
	}
	return more, nil
}

// Walk starts a pass over every key of a state, in key order.
func (b *Backend) Walk(state statebackend.StateID) statebackend.Cursor {
	return &cursor{backend: b, state: state, group: b.config.Groups.Start}
}

// ScanSteps is [Stats.ScanSteps], up to date. Only the owner may call it.
func (b *Backend) ScanSteps() uint64 { return b.table.Steps + b.config.Delegate.Stats().ScanSteps }

type cursor struct {
	backend *Backend
	state   statebackend.StateID
	group   int
	// last is the key last visited in the group, or empty.
	last []byte
}

func (c *cursor) Seek(key []byte) {
	if group := statebackend.GroupOf(key); group >= c.backend.config.Groups.Start {
		c.group, c.last = group, append(c.last[:0], key...)
	}
}

func (c *cursor) Next(visit statebackend.Visitor) (done bool, err error) {
	b, s := c.backend, &c.backend.scratch
	if err := b.usable(); err != nil {
		return false, err
	}
	b.beforeRead()
	b.table.Watch(c.state)
	remember := func(key, value []byte) bool {
		if visit(key, value) {
			return true
		}
		c.last = append(c.last[:0], key...)
		return false
	}
	for ; c.group < b.config.Groups.End; c.group, c.last = c.group+1, c.last[:0] {
		s.upper = prefixEnd(statebackend.AppendHeader(s.upper[:0], c.group, c.state))
		if s.lower = statebackend.AppendHeader(s.lower[:0], c.group, c.state); len(c.last) > 0 {
			s.lower = append(append(s.lower[:0], c.last...), 0)
		}
		span := statebackend.Span{Lower: s.lower, Upper: s.upper}
		b.table.Keys(&s.keys, span)
		if more, err := b.merge(span, 0, s.keys.Next, remember); !more {
			return false, err
		}
	}
	return true, nil
}
