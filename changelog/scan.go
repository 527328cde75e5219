package changelog

import (
	"bytes"
	"fmt"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// maxLoad is about how many bytes of a row one read of the delegate brings into the table.
// It brings at least minLoad members, since a queue is read with a look ahead.
const maxLoad, minLoad = 16 << 10, 2

// scratch is the owner's reusable working space.
type scratch struct {
	loaded table.Loaded
	// lower and upper bound a scan of the delegate, and the next two a gap. edge is the place of a walk, or of a clearing.
	lower, upper       []byte
	gapLower, gapUpper []byte
	edge               []byte
}

// keep copies a gap, until the next call.
func (s *scratch) keep(gap statebackend.Span) statebackend.Span {
	// The bounds may be the copies from last time, but neither is the other's.
	s.gapLower, s.gapUpper = append(s.gapLower[:0], gap.Lower...), append(s.gapUpper[:0], gap.Upper...)
	if gap.Lower = s.gapLower; gap.Upper != nil {
		gap.Upper = s.gapUpper
	}
	return gap
}

// ScanRow visits the members of a row within a span, in order, with all writes so far.
//
// The table serves the ranges of the row that it has in full. Where the scan comes
// to another, some of that is loaded first. So the table learns where the delegate
// has only tombstones, and a row that is larger than memory passes through it.
func (b *Backend) ScanRow(row []byte, members statebackend.Span, visit statebackend.Visitor) error {
	if err := b.checkRow(row); err != nil {
		return err
	}
	if members.Upper != nil && bytes.Compare(members.Lower, members.Upper) >= 0 {
		return nil
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	return b.scan(row, members, visit)
}

// ClearRow deletes every member of a row, a page at a time, and returns how many there were.
func (b *Backend) ClearRow(row []byte) (deleted int, err error) {
	if err := b.checkRow(row); err != nil {
		return 0, err
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	s := &b.scratch
	for s.edge = s.edge[:0]; ; {
		var first []byte
		found := false
		err := b.scan(row, statebackend.Span{Lower: s.edge}, func(name, _ []byte) bool {
			first, found = name, true
			return false
		})
		if err != nil || !found {
			return deleted, err
		}
		n, rest := b.table.ClearPage(row, first)
		deleted, b.counts.writes, s.edge = deleted+n, b.counts.writes+uint64(n), append(s.edge[:0], rest...)
		if b.spend() || b.unchecked {
			err = b.afterWrites(b.waits)
		}
		if err != nil || rest == nil {
			return deleted, err
		}
	}
}

func (b *Backend) checkRow(row []byte) error {
	rowSize, err := b.check(row)
	if err == nil && (rowSize != len(row) || bytekey.StateOf(row).Shape() == statebackend.Point) {
		err = fmt.Errorf("%.32x is not a row", row)
	}
	return err
}

func (b *Backend) scan(row []byte, members statebackend.Span, visit statebackend.Visitor) error {
	b.beforeRead()
	gap, done := b.table.Scan(row, members, visit)
	if done {
		b.counts.hits++
		return nil
	}
	b.counts.misses++
	for !done {
		if gap = b.scratch.keep(gap); gap.Reverse {
			members.Upper = gap.Upper
		} else {
			members.Lower = gap.Lower
		}
		// Upkeep may change the pages, and the gap with them.
		if changed := b.beforeRead(); !changed {
			if _, err := b.load(row, gap, members); err != nil {
				return err
			}
		}
		gap, done = b.table.Scan(row, members, visit)
	}
	return nil
}

// load brings the start of a gap into the table, and returns its size. It goes past
// the wanted span only from an end of the row, since that may be all of a small one.
func (b *Backend) load(row []byte, gap, wanted statebackend.Span) (size int, err error) {
	s, limit := &b.scratch, min(maxLoad, b.limits.round)
	if bytekey.StateOf(row).Shape() == statebackend.Queue {
		// The starts of all its rows are read in turn, and must not push one another out.
		limit = min(limit, b.limits.share/4/b.config.Groups.Len()+1)
	}
	s.lower = append(append(s.lower[:0], row...), gap.Lower...)
	if s.upper = append(append(s.upper[:0], row...), gap.Upper...); gap.Upper == nil {
		s.upper = bytekey.PrefixEnd(s.upper)
	}
	unwanted := func(name []byte) bool {
		if gap.Reverse {
			return gap.Upper != nil && bytes.Compare(name, wanted.Lower) < 0
		}
		return len(gap.Lower) > 0 && wanted.Upper != nil && bytes.Compare(name, wanted.Upper) >= 0
	}
	err = b.readers[0].Scan(statebackend.Span{Lower: s.lower, Upper: s.upper, Reverse: gap.Reverse}, func(key, value []byte) bool {
		name := key[len(row):]
		if (size < limit || s.loaded.Len() < minLoad) && !unwanted(name) {
			s.loaded.Add(name, value)
			size += len(name) + len(value) + entryOverhead
			return true
		}
		s.loaded.Stop(&gap, name)
		return false
	})
	if err != nil {
		return 0, b.fail(err)
	}
	b.table.Cover(row, gap, &s.loaded)
	return size + len(row), nil
}

// ScanSteps is [Stats.ScanSteps], up to date. Only the owner may call it.
func (b *Backend) ScanSteps() uint64 { return b.table.Steps + b.config.Delegate.Stats().ScanSteps }
