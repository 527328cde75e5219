package changelog

import (
	"bytes"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// Walk starts a pass over every key of a state, in key order.
func (b *Backend) Walk(state statebackend.StateID) statebackend.Cursor {
	return &cursor{backend: b, state: state, from: statebackend.AppendHeader(nil, b.config.Groups.Start, state)}
}

// cursor walks the delegate, and adds the keys that were dirty when it came to
// their part of the table. Any other that has been present all along is in the delegate.
type cursor struct {
	backend *Backend
	state   statebackend.StateID
	// from is the lowest key that is still to be visited.
	from    []byte
	overlay table.Overlay
}

func (c *cursor) Seek(key []byte) {
	if bytekey.GroupOf(key) < c.backend.config.Groups.Start {
		return
	}
	if bytes.Compare(key, c.from) < 0 {
		c.overlay = table.Overlay{}
	}
	c.from = append(append(c.from[:0], key...), 0)
}

func (c *cursor) Next(visit statebackend.Visitor) (done bool, err error) {
	b, s := c.backend, &c.backend.scratch
	if err := b.usable(); err != nil {
		return false, err
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.beforeRead()
	b.table.Flush()
	for group := bytekey.GroupOf(c.from); group < b.config.Groups.End; group = bytekey.GroupOf(c.from) {
		if bytes.Compare(c.from, c.overlay.End) >= 0 {
			b.table.List(&c.overlay, c.from)
		}
		s.upper = bytekey.PrefixEnd(statebackend.AppendHeader(s.upper[:0], group, c.state))
		if bytes.Compare(c.overlay.End, s.upper) < 0 {
			s.upper = append(s.upper[:0], c.overlay.End...)
		}
		if more, err := c.visitBelow(s.upper, visit); !more {
			return false, err
		}
		if c.from = append(c.from[:0], s.upper...); len(c.from) <= bytekey.HeaderSize {
			c.from = statebackend.AppendHeader(c.from[:0], group+1, c.state)
		}
	}
	c.overlay = table.Overlay{}
	return true, nil
}

// visitBelow goes on up to a key within the group and the overlay, and reports whether the visitor wants more.
func (c *cursor) visitBelow(upper []byte, visit statebackend.Visitor) (more bool, err error) {
	b, s := c.backend, &c.backend.scratch
	more = true
	pass := func(key, value []byte) bool {
		if more = visit(key, value); !more {
			c.from = append(append(c.from[:0], key...), 0)
		}
		return more
	}
	// edge follows the scan: the overlay has been visited below it.
	s.edge = append(s.edge[:0], c.from...)
	s.lower = append(s.lower[:0], c.from...)
	err = b.readers[0].Scan(statebackend.Span{Lower: s.lower, Upper: upper}, func(key, value []byte) bool {
		if !b.table.VisitOverlay(&c.overlay, s.edge, key, pass) {
			return false
		}
		s.edge = append(append(s.edge[:0], key...), 0)
		rowSize, _ := rowSizeOf(key)
		if newer, found, known := b.table.Peek(key, rowSize); known {
			return !found || pass(key, newer)
		}
		return pass(key, value)
	})
	if err != nil {
		return false, b.fail(err)
	}
	return more && b.table.VisitOverlay(&c.overlay, s.edge, upper, pass), nil
}
