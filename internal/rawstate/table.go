package rawstate

import (
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// Table is a Point or Row state. Every read and write of every such kind passes
// through it, and it applies the TTL. Its values have their headers.
type Table struct {
	*entry
	id       statebackend.StateID
	scanners []*Scanner
	// firstPage is how far a scan went before its caller stopped it, or 0 once one has gone further.
	firstPage int
	// refreshed holds the value that the last read stamped anew.
	refreshed []byte
	// expiries has one for each cohort, or none without a TTL.
	expiries []*expiry
	// inUse is set once the state has been declared.
	inUse bool
}

// Read says whether a read counts as a use of what it finds.
type Read uint8

const (
	// Use restarts the TTL, if the state is refreshed on read.
	Use Read = iota
	// Peek refreshes nothing.
	Peek
	// take is Peek, but also finds what has expired only for the timer that is firing.
	take
)

// Table declares a Point or Row state. If it lengthens or removes the TTL, it
// first removes all that has expired under the old one.
func (s *Store) Table(want catalog.State) (*Table, error) {
	e, isNew, err := s.declare(want)
	if err != nil {
		return nil, err
	}
	if e.table == nil {
		e.table = newTable(e)
	}
	if t := e.table; !t.inUse && !s.readOnly {
		if err := t.followTTL(isNew); err != nil {
			s.fail(err)
			return nil, s.err
		}
	}
	e.table.inUse = true
	return e.table, nil
}

func newTable(e *entry) *Table {
	id, _ := e.ID()
	return &Table{entry: e, id: id}
}

// AppendKey appends the Point key, or the row, of an encoded key and namespace.
func (t *Table) AppendKey(dst, key, namespace []byte) ([]byte, error) {
	group, err := t.store.groupOf(key, namespace)
	if err != nil {
		return dst, err
	}
	return statebackend.AppendKey(dst, group, t.id, key, namespace), nil
}

const (
	// KeyRoom is the space that FinishKey needs before an encoded key.
	KeyRoom = bytekey.HeaderSize + 1
	// ShortKey is the size of the longest key whose length takes one byte.
	ShortKey = 127
)

// FinishKey is AppendKey without the copy, for the usual key: a short one with no
// namespace, which follows KeyRoom bytes in b. It reports false for any other.
func (t *Table) FinishKey(b []byte) ([]byte, bool) {
	key := b[KeyRoom:]
	group := statebackend.KeyGroup(key, t.store.keyGroups)
	if len(key) > ShortKey || !t.store.groups.Contains(group) {
		return nil, false
	}
	statebackend.AppendHeader(b[:0], group, t.id)
	b[KeyRoom-1] = byte(len(key))
	return append(b, 0), true
}

// Stamp returns the clock and timestamp of a value that is written now, under a whole key or in a row.
func (t *Table) Stamp(key []byte) layout.Header {
	if t.TTL.Clock == layout.NoClock {
		return layout.Header{}
	}
	return t.stamp(key)
}

// Get returns the value of a whole key, lent until the next call on the store.
func (t *Table) Get(key []byte, read Read) (value []byte, found bool, err error) {
	if err := t.Err(); err != nil {
		return nil, false, err
	}
	value, found, err = t.store.keyed.Get(key)
	if !found || err != nil || t.TTL.Clock == layout.NoClock {
		return value, found, err
	}
	return t.applyTTL(key, value, read)
}

// Put sets a whole key.
func (t *Table) Put(key, value []byte) error {
	if err := t.Err(); err != nil {
		return err
	}
	if err := t.put(key, value); err != nil {
		return err
	}
	return t.store.wrote()
}

// Delete removes a whole key.
func (t *Table) Delete(key []byte) error {
	if err := t.Err(); err != nil {
		return err
	}
	if err := t.delete(key); err != nil {
		return err
	}
	return t.store.wrote()
}

func (t *Table) put(key, value []byte) error {
	for _, scanner := range t.scanners {
		scanner.noteChange(key)
	}
	return t.store.keyed.Put(key, value)
}

func (t *Table) delete(key []byte) error {
	for _, scanner := range t.scanners {
		scanner.noteChange(key)
	}
	return t.store.keyed.Delete(key)
}

// Append adds a value to the end of a list. It writes past the length of row.
func (t *Table) Append(row, value []byte) error {
	t.store.sequence++
	return t.Put(layout.AppendSequence(row, t.store.sequence-1), value)
}

// AppendListEnd appends a member above all list elements so far, and below all later ones.
func (t *Table) AppendListEnd(dst []byte) []byte { return layout.AppendSequence(dst, t.store.sequence) }

// Drain removes the members of a row that lie in span. It hands each to keep
// first, unless that is nil.
func (t *Table) Drain(row []byte, span statebackend.Span, keep func(member, value []byte) error) error {
	scanner := t.Scan(row, span, take)
	defer scanner.Close()
	return t.Together(func() error {
		for scanner.Next() {
			if keep != nil {
				if err := keep(scanner.Key, scanner.Value); err != nil {
					return err
				}
			}
			if err := t.Delete(scanner.wholeKey()); err != nil {
				return err
			}
		}
		return scanner.Err()
	})
}

// IsEmpty reports whether a row has no live member.
func (t *Table) IsEmpty(row []byte) (bool, error) {
	scanner := t.Scan(row, statebackend.Span{}, Peek)
	defer scanner.Close()
	scanner.pageSize = 1
	found := scanner.Next()
	return !found && scanner.Err() == nil, scanner.Err()
}

// Clear removes a Point key, or all of a row.
func (t *Table) Clear(key []byte) error {
	if t.id.Shape() == statebackend.Point {
		return t.Delete(key)
	}
	if len(t.scanners) > 0 {
		return t.Drain(key, statebackend.Span{}, nil) // they must hear of each key
	}
	if err := t.Err(); err != nil {
		return err
	}
	deleted, err := t.store.keyed.ClearRow(key)
	if err != nil || deleted == 0 {
		return err
	}
	return t.store.wrote()
}

// Prefetch loads Point keys or rows.
func (t *Table) Prefetch(keys [][]byte) error {
	if err := t.Err(); err != nil {
		return err
	}
	return t.store.keyed.Prefetch(keys)
}

// Together is [Store.Together].
func (t *Table) Together(change func() error) error { return t.store.Together(change) }
