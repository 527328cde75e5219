package rawstate

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// Scanner steps through a row or a whole table, a page at a time, and skips what
// has expired. The table may change between steps: the scanner never gives an
// entry that is gone, or an old value. A scan of a row also finds the members
// that are added ahead of it.
type Scanner struct {
	// Key is the member, or in a walk the whole key. It is lent until the next step.
	Key []byte
	// Value is lent until the next call on the store.
	Value []byte

	table *Table
	read  Read
	err   error

	// cursor is set for a walk, and the rest for a scan of a row. An empty bound is open.
	cursor       statebackend.Cursor
	row          []byte
	lower, upper []byte
	reverse      bool

	// passed is the row that a walk has given a member of, or empty.
	passed []byte

	page     page
	next     int
	pageSize int
	more     bool
	// taken counts the entries that Next has come to.
	taken int
	// stale is set when a change ahead of Key has outdated the rest of the page.
	stale bool
	// collect is addToPage, bound once so that scans do not allocate.
	collect statebackend.Visitor
}

// Scan starts on the members of a row that lie in span. It keeps none of the slices.
func (t *Table) Scan(row []byte, span statebackend.Span, read Read) *Scanner {
	s := t.newScanner(read)
	s.row, s.reverse = append(s.row, row...), span.Reverse
	s.lower, s.upper = append(s.lower, span.Lower...), append(s.upper, span.Upper...)
	return s
}

// Walk starts on every key of the table, or on the first member of every row. It refreshes nothing.
func (t *Table) Walk() *Scanner {
	s := t.newScanner(Peek)
	if s.err = t.Err(); s.err == nil {
		s.cursor = t.store.keyed.Walk(t.id)
	}
	return s
}

func (t *Table) newScanner(read Read) *Scanner {
	var s *Scanner
	if spare := t.store.spare; len(spare) > 0 {
		s, t.store.spare = spare[len(spare)-1], spare[:len(spare)-1]
	} else {
		s = &Scanner{}
		s.collect = s.addToPage
	}
	s.table, s.read, s.pageSize, s.more = t, read, cmp.Or(t.firstPage, usualPage), true
	t.scanners = append(t.scanners, s)
	return s
}

// Close must be called once, and last.
func (s *Scanner) Close() {
	t := s.table
	i := slices.Index(t.scanners, s)
	t.scanners = append(t.scanners[:i], t.scanners[i+1:]...)
	if s.more || s.next < s.page.len() {
		t.firstPage = min(s.taken, usualPage)
	} else if s.taken >= t.firstPage {
		t.firstPage = 0
	}
	s.page.reset()
	s.Key, s.Value, s.err, s.cursor, s.next, s.taken, s.stale = nil, nil, nil, nil, 0, 0, false
	s.row, s.lower, s.upper, s.passed, s.reverse = s.row[:0], s.lower[:0], s.upper[:0], s.passed[:0], false
	t.store.spare = append(t.store.spare, s)
}

// Err returns what ended the scan early, if anything did.
func (s *Scanner) Err() error { return s.err }

// Next moves to the next entry, and reports whether there is one.
func (s *Scanner) Next() bool {
	for s.err == nil {
		if s.err = s.table.Err(); s.err != nil {
			break
		}
		if s.stale && s.cursor == nil {
			// A loop that keeps writing ahead would waste large pages.
			s.next, s.more, s.pageSize = s.page.len(), true, 2
		}
		if s.next == s.page.len() {
			if !s.more {
				break
			}
			s.err = s.fill()
			s.pageSize = min(max(2*s.pageSize, usualPage), maxPage)
			continue
		}
		s.Key, s.Value = s.page.at(s.next)
		s.next, s.taken = s.next+1, s.taken+1
		if s.inPassedRow() {
			continue
		}
		live := true
		if s.stale {
			s.Value, live, s.err = s.table.Get(s.Key, s.read)
		} else if s.table.TTL.Clock != layout.NoClock {
			s.Value, live, s.err = s.table.applyTTL(s.wholeKey(), s.Value, s.read)
		}
		if live && s.err == nil {
			if s.cursor != nil && s.table.id.Shape() == statebackend.Row {
				rowSize, _ := bytekey.RowSize(s.Key)
				s.passed = append(s.passed[:0], s.Key[:rowSize]...)
			}
			return true
		}
	}
	return false
}

func (s *Scanner) inPassedRow() bool { return len(s.passed) > 0 && bytes.HasPrefix(s.Key, s.passed) }

// wholeKey returns the key of the current entry, lent until the next step.
func (s *Scanner) wholeKey() []byte {
	if s.cursor != nil {
		return s.Key
	}
	whole := append(s.row, s.Key...)
	s.row = whole[:len(s.row)]
	return whole
}

// fill replaces the page with the entries that follow Key.
func (s *Scanner) fill() error {
	switch {
	case s.inPassedRow():
		s.cursor.Seek(layout.AppendRowEnd(s.passed))
		s.pageSize = usualPage
	case s.Key == nil || s.cursor != nil:
	case s.reverse:
		s.upper = append(s.upper[:0], s.Key...)
	default:
		s.lower = append(append(s.lower[:0], s.Key...), 0)
	}
	s.page.reset()
	s.Key, s.next, s.more, s.stale = nil, 0, false, false
	if s.cursor != nil {
		done, err := s.cursor.Next(s.collect)
		s.more = !done
		return err
	}
	span := statebackend.Span{Reverse: s.reverse}
	if len(s.lower) > 0 {
		span.Lower = s.lower
	}
	if len(s.upper) > 0 {
		span.Upper = s.upper
		if bytes.Compare(s.lower, s.upper) >= 0 {
			return nil
		}
	}
	return s.table.store.keyed.ScanRow(s.row, span, s.collect)
}

func (s *Scanner) addToPage(key, value []byte) bool {
	s.page.add(key, value)
	s.more = s.page.full(s.pageSize)
	return !s.more
}

// noteChange is told of every put and delete in the table.
func (s *Scanner) noteChange(key []byte) {
	member, inRow := bytes.CutPrefix(key, s.row)
	if !inRow || s.Key == nil {
		return
	}
	if order := bytes.Compare(member, s.Key); order != 0 && (order < 0) == s.reverse {
		s.stale = true
	}
}
