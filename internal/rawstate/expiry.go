package rawstate

import (
	"cmp"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/taskstate"
)

// expiry is the TTL of one table in one cohort.
type expiry struct {
	table  *Table
	cohort *liveCohort
	// clock and millis are the table's, once followTTL has run.
	clock  layout.Clock
	millis int64
	// since stands in for the timestamp of a value that has none by the clock.
	since mark
	pass  pass
}

func restoreExpiry(t *Table, index int, stored taskstate.CohortState) *expiry {
	e := &expiry{table: t, cohort: &t.store.cohorts[index], millis: stored.Millis, since: markOf(stored.Since)}
	if stored.Millis > 0 {
		if e.clock = layout.ProcessingTime; stored.EventTime {
			e.clock = layout.EventTime
		}
	}
	if p := stored.Pass; p != nil {
		e.pass = pass{begun: true, started: p.Started, oldest: p.Oldest, next: slices.Clone(p.Next)}
	}
	return e
}

func (e *expiry) save() taskstate.CohortState {
	saved := taskstate.CohortState{Name: e.table.Name, Millis: e.millis, EventTime: e.clock == layout.EventTime, Since: e.since.pointer()}
	if p := &e.pass; p.begun {
		saved.Pass = &taskstate.Pass{Started: p.started, Oldest: p.oldest, Next: append([]byte(nil), p.next...)}
	}
	return saved
}

// followTTL brings the table's entries under the TTL in its description.
func (t *Table) followTTL(isEmpty bool) error {
	s := t.store
	for i := len(t.expiries); i < len(s.cohorts); i++ {
		t.expiries = append(t.expiries, &expiry{table: t, cohort: &s.cohorts[i]})
	}
	for _, e := range t.expiries {
		if e.clock != layout.NoClock && (e.clock != t.TTL.Clock || e.millis < t.TTL.Millis) {
			if err := e.removeExpired(); err != nil {
				return err
			}
		}
		if e.millis = t.TTL.Millis; e.clock == t.TTL.Clock {
			continue
		}
		e.clock, e.since, e.pass = t.TTL.Clock, mark{}, pass{}
		if now := e.now(); isEmpty {
			e.pass = pass{begun: now.known, started: now.at, oldest: now.at}
		} else {
			e.since = now
		}
	}
	if s.stopExpiry(t); t.TTL.Clock == layout.NoClock {
		t.expiries = nil
		return nil
	}
	s.sweeper.tables = append(s.sweeper.tables, t)
	s.sweeper.expiries = append(s.sweeper.expiries, t.expiries...)
	s.scheduleSweep()
	return nil
}

// keepStoredTTL has reads go by the TTL that each cohort's entries are under, and refresh nothing.
func (t *Table) keepStoredTTL() {
	t.TTL = catalog.TTL{}
	for _, e := range t.expiries {
		t.TTL.Clock = cmp.Or(t.TTL.Clock, e.clock)
	}
}

// stopExpiry takes a table away from the sweep.
func (s *Store) stopExpiry(t *Table) {
	s.sweeper.tables = slices.DeleteFunc(s.sweeper.tables, func(other *Table) bool { return other == t })
	s.sweeper.expiries = slices.DeleteFunc(s.sweeper.expiries, func(e *expiry) bool { return e.table == t })
}

// now returns the time that entries expire by. Event time is unknown until the first watermark.
func (e *expiry) now() mark {
	if e.clock == layout.EventTime {
		return e.cohort.watermark
	}
	return markAt(e.table.store.now().UnixMilli())
}

// useTime returns the time that the TTL of a write runs from. A late record's is
// the watermark, or what it writes could be gone at once.
func (e *expiry) useTime(now mark) mark {
	if at := e.table.store.recordTime; e.clock == layout.EventTime && at != noTime {
		return now.orLater(markAt(at))
	}
	return now
}

func (t *Table) expiryOf(key []byte) *expiry {
	return t.expiries[t.store.cohortOf(bytekey.GroupOf(key))]
}

func (t *Table) stamp(key []byte) layout.Header {
	e := t.expiryOf(key)
	if at := e.useTime(e.now()); at.known {
		return layout.Header{Clock: e.clock, Timestamp: at.at}
	}
	return layout.Header{}
}

// lastUse returns the time that a value's TTL runs from. Only format version 1
// stamped values with the end of an input, which counts as no stamp afterwards.
func (e *expiry) lastUse(header layout.Header, now mark) mark {
	if header.Clock == e.clock && (header.Timestamp < cohort.EndOfTime || now.at >= cohort.EndOfTime) {
		return markAt(header.Timestamp)
	}
	if !e.since.known {
		e.since = now
	}
	return e.since
}

func (e *expiry) hasExpired(lastUse, now mark) bool {
	return e.clock != layout.NoClock && lastUse.known && now.after(lastUse) && uint64(now.at-lastUse.at) >= uint64(e.millis)
}

// applyTTL decides whether a value that was read is live, and removes one that has expired.
func (t *Table) applyTTL(key, value []byte, read Read) (_ []byte, live bool, err error) {
	header, payload, ok := layout.CutHeader(value)
	if !ok {
		return nil, false, ErrMalformed
	}
	e := t.expiryOf(key)
	now := e.now()
	lastUse := e.lastUse(header, now)
	if e.hasExpired(lastUse, now) {
		return nil, false, t.expire(key)
	}
	// A timer can be ahead of the watermark, which another set or the end of an input
	// holds back. It sees the state of its own time, and others still need the entry.
	if e.clock == layout.EventTime && read != take && e.hasExpired(lastUse, t.store.firing.eventTime) {
		return nil, false, nil
	}
	if read != Use || !t.TTL.RefreshOnRead {
		return value, true, nil
	}
	at := e.useTime(now)
	if !at.after(lastUse) {
		return value, true, nil
	}
	header.Clock, header.Timestamp = e.clock, at.at
	t.refreshed = append(layout.AppendHeader(Reuse(t.refreshed), header), payload...)
	return t.refreshed, true, t.put(key, t.refreshed)
}

func (t *Table) expire(key []byte) error {
	if t.store.readOnly {
		return nil
	}
	t.store.expired.Inc()
	return t.delete(key)
}
