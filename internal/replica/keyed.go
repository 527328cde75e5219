package replica

import (
	"bytes"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// keyed is a [statebackend.Keyed] that reads a view, with no cache of its own.
type keyed struct {
	reader statebackend.Reader
	groups ref.Range
}

func (k *keyed) Get(key []byte) (value []byte, found bool, err error) { return k.reader.Get(key) }

func (*keyed) Put(_, _ []byte) error { return errors.ErrUnsupported }

func (*keyed) Delete([]byte) error { return errors.ErrUnsupported }

func (*keyed) ClearRow([]byte) (deleted int, err error) { return 0, errors.ErrUnsupported }

func (*keyed) Prefetch([][]byte) error { return nil }

// ScanSteps only paces the sweep, and a view has none.
func (*keyed) ScanSteps() uint64 { return 0 }

func (k *keyed) ScanRow(row []byte, members statebackend.Span, visit statebackend.Visitor) error {
	span := statebackend.Span{Lower: slices.Concat(row, members.Lower), Upper: slices.Concat(row, members.Upper), Reverse: members.Reverse}
	if members.Upper == nil {
		span.Upper = bytekey.PrefixEnd(span.Upper)
	}
	if bytes.Compare(span.Lower, span.Upper) >= 0 {
		return nil
	}
	return k.reader.Scan(span, func(key, value []byte) bool { return visit(key[len(row):], value) })
}

func (k *keyed) Walk(state statebackend.StateID) statebackend.Cursor {
	return &cursor{keyed: k, state: state, from: statebackend.AppendHeader(nil, k.groups.Start, state)}
}

type cursor struct {
	*keyed
	state statebackend.StateID
	// from is the lowest key that is still to be visited.
	from []byte
}

func (c *cursor) Seek(key []byte) {
	if bytekey.GroupOf(key) >= c.groups.Start {
		c.from = slices.Concat(key, []byte{0})
	}
}

func (c *cursor) Next(visit statebackend.Visitor) (done bool, err error) {
	for group := bytekey.GroupOf(c.from); group < c.groups.End; group++ {
		more := true
		span := statebackend.Span{Lower: c.from, Upper: bytekey.PrefixEnd(statebackend.AppendHeader(nil, group, c.state))}
		err := c.reader.Scan(span, func(key, value []byte) bool {
			if more = visit(key, value); !more {
				c.Seek(key)
			}
			return more
		})
		if err != nil || !more {
			return false, err
		}
		c.from = statebackend.AppendHeader(nil, group+1, c.state)
	}
	return true, nil
}
