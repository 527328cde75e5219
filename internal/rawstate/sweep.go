package rawstate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// How many entries one step of the sweep looks at. Writes pay for more entries
// than they can add, so the sweep outruns any load.
const (
	writesPerStep  = 64
	sweepPerWrites = 8 * writesPerStep
	sweepPerCut    = 256
	sweepPerRun    = 1024

	// passesPerTTL limits how often one table is passed over.
	passesPerTTL = 4
	// A pass also steps over the tombstones of earlier ones, which can far outnumber
	// the entries. If it met over freeTombstones, the next waits until writes or
	// time have paid for them.
	freeTombstones     = 4096
	tombstonesPerWrite = sweepPerWrites / writesPerStep
	tombstonesPerMilli = 100
	// shortestSleep, in milliseconds, keeps a tiny TTL from spinning an idle owner.
	shortestSleep = 1000
	// longestPlace limits how much of a key a checkpoint keeps as the place of a pass.
	longestPlace = 1024
)

// sweeper removes the expired entries that nobody reads.
type sweeper struct {
	// tables have a TTL. Their expiries take turns.
	tables   []*Table
	expiries []*expiry
	turn     int
	expired  page
	alarm    alarm
	// writesAtCut is the count of writes at the last cut.
	writesAtCut uint64
}

// pass is the latest pass of the sweep over one expiry. Checkpoints keep its first four fields.
type pass struct {
	begun   bool
	started int64
	// oldest is the earliest last use among the entries that this pass leaves.
	oldest int64
	// next is the key after which the pass goes on, or empty if it is done.
	next []byte

	// cursor is nil until the pass takes its first step in this run.
	cursor statebackend.Cursor
	// tombstones counts what this pass has stepped over without a visit.
	tombstones int64
	// No new pass starts until the count of writes has got to restWrites, or
	// processing time has left the span from restFrom to restUntil.
	restWrites          uint64
	restFrom, restUntil int64
}

// RunDue takes one bounded step of the sweep, and wakes the owner again if more is due.
func (s *Store) RunDue() error {
	if s.err != nil {
		return s.err
	}
	if err := s.sweep(sweepPerRun); err != nil {
		return err
	}
	s.scheduleSweep()
	return nil
}

// wrote counts a write, and now and then makes it pay for a step of the sweep.
func (s *Store) wrote() error {
	if s.writes++; s.writes%writesPerStep != 0 {
		return nil
	}
	if err := s.sweep(sweepPerWrites); err != nil {
		// The write has been made, and its caller is about to hear otherwise.
		s.fail(err)
	}
	return s.err
}

// sweepAtCut takes a step only if writes have paid for none since the last cut.
// Under load a delete may have to wait for background work, and a cut should not.
func (s *Store) sweepAtCut() error {
	paid := s.writes/writesPerStep != s.sweeper.writesAtCut/writesPerStep
	if s.sweeper.writesAtCut = s.writes; paid {
		return nil
	}
	return s.sweep(sweepPerCut)
}

// sweep looks at up to limit entries of the next expiry that is due, if any is.
func (s *Store) sweep(limit int) error {
	for range s.sweeper.expiries {
		s.sweeper.turn = (s.sweeper.turn + 1) % len(s.sweeper.expiries)
		if e := s.sweeper.expiries[s.sweeper.turn]; e.sweepDue() {
			return e.sweep(limit)
		}
	}
	return nil
}

// scheduleSweep wakes the owner now, or when processing time will make a pass due.
func (s *Store) scheduleSweep() {
	if slices.ContainsFunc(s.sweeper.expiries, (*expiry).sweepDue) {
		s.wake()
		return
	}
	idleThrough := int64(math.MaxInt64)
	for _, e := range s.sweeper.expiries {
		if e.passWanted() {
			idleThrough = min(idleThrough, e.pass.restUntil)
		} else if e.clock == layout.ProcessingTime {
			idleThrough = min(idleThrough, e.idleThrough())
		}
	}
	if idleThrough < math.MaxInt64 {
		s.sweeper.alarm.set(s, max(idleThrough+1, s.now().UnixMilli()+shortestSleep))
	}
}

func (e *expiry) sweepDue() bool { return len(e.pass.next) > 0 || e.passWanted() && !e.resting() }

// idleThrough returns the last instant at which no new pass is due.
func (e *expiry) idleThrough() int64 {
	return max(addCapped(e.pass.oldest, e.millis-1), addCapped(e.pass.started, e.millis/passesPerTTL))
}

// passWanted is also true once the clock has gone back to before the last pass, whose schedule is then void.
func (e *expiry) passWanted() bool {
	now := e.now()
	return now.known && (!e.pass.begun || now.at > e.idleThrough() || now.at < e.pass.started)
}

func (e *expiry) resting() bool {
	s, p := e.table.store, &e.pass
	if s.writes >= p.restWrites {
		return false
	}
	now := s.now().UnixMilli()
	return p.restFrom <= now && now < p.restUntil
}

// RemoveExpired removes every entry that has expired. No pass is left half done, with a key as its place.
func (s *Store) RemoveExpired(ctx context.Context) error {
	err := s.err
	for _, e := range s.sweeper.expiries {
		if err == nil {
			err = e.passWhile(ctx.Err)
		}
	}
	return err
}

func (e *expiry) removeExpired() error { return e.passWhile(func() error { return nil }) }

// passWhile makes a whole pass at once, unless stop gives an error.
func (e *expiry) passWhile(stop func() error) error {
	if !e.now().known {
		return nil
	}
	e.pass = pass{}
	for {
		if err := cmp.Or(e.sweep(maxPage), stop()); err != nil || len(e.pass.next) == 0 {
			return err
		}
	}
}

// sweep looks at the next entries of the pass, which it starts if the last one is done.
func (e *expiry) sweep(limit int) error {
	t, now := e.table, e.now()
	s, p := t.store, &e.pass
	if len(p.next) == 0 {
		*p = pass{begun: true, started: now.at, oldest: now.at, next: statebackend.AppendHeader(p.next, e.cohort.groups.Start, t.id)}
	}
	if p.cursor == nil {
		p.cursor = s.keyed.Walk(t.id)
		// A pass that was split by a rescale may not have come to this cohort yet.
		if p.cursor.Seek(p.next); bytekey.GroupOf(p.next) < e.cohort.groups.Start {
			p.cursor.Seek(statebackend.AppendHeader(nil, e.cohort.groups.Start, t.id))
		}
	}
	done, err := e.findExpired(now, limit)
	for i, expired := 0, &s.sweeper.expired; err == nil && i < expired.len(); i++ {
		key, _ := expired.at(i)
		err = t.expire(key)
	}
	if err != nil {
		*p = pass{}
		return fmt.Errorf("removing expired entries of state %q: %w", t.Name, err)
	}
	if done {
		e.endPass()
	}
	return nil
}

// findExpired moves the pass on, and leaves the keys to remove in the sweeper's page.
func (e *expiry) findExpired(now mark, limit int) (done bool, err error) {
	s, p := e.table.store, &e.pass
	expired := &s.sweeper.expired
	expired.reset()
	steps, pastCohort := s.keyed.ScanSteps(), false
	done, err = p.cursor.Next(func(key, value []byte) bool {
		if pastCohort = bytekey.GroupOf(key) >= e.cohort.groups.End; pastCohort {
			return false
		}
		// A malformed value is left for a read to report.
		if header, _, ok := layout.CutHeader(value); ok {
			if lastUse := e.lastUse(header, now); e.hasExpired(lastUse, now) {
				expired.add(key, nil)
			} else {
				p.oldest = min(p.oldest, lastUse.at)
			}
		}
		p.tombstones--
		if limit--; limit > 0 && !expired.full(maxPage) {
			return true
		}
		p.next = append(p.next[:0], key[:min(len(key), longestPlace)]...)
		return false
	})
	p.tombstones += int64(s.keyed.ScanSteps() - steps)
	return done || pastCohort, err
}

func (e *expiry) endPass() {
	s, p := e.table.store, &e.pass
	p.cursor, p.next = nil, p.next[:0]
	if e.hasExpired(e.since, markAt(p.started)) {
		e.since = mark{} // no value is left that needs it, and it would keep cohorts apart
	}
	if p.tombstones > freeTombstones {
		p.restWrites, p.restFrom = s.writes+uint64(p.tombstones/tombstonesPerWrite), s.now().UnixMilli()
		p.restUntil = addCapped(p.restFrom, p.tombstones/tombstonesPerMilli)
	}
}
