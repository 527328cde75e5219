package rawstate

import (
	"fmt"
	"math"
	"slices"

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
)

// sweeper removes the expired entries that nobody reads.
type sweeper struct {
	// tables have a TTL. They take turns.
	tables  []*Table
	turn    int
	expired page
	alarm   alarm
	// writesAtCut is the count of writes at the last cut.
	writesAtCut uint64
}

// pass is the sweep's place in one table.
type pass struct {
	// cursor is nil between passes.
	cursor  statebackend.Cursor
	started int64
	// oldest is the earliest last use among the entries that this pass leaves.
	oldest int64
	// idleThrough is the last instant at which no new pass is due.
	idleThrough int64
	// tombstones counts what this pass has stepped over without a visit.
	tombstones int64
	// No new pass starts until the count of writes or processing time has got this far.
	restWrites uint64
	restUntil  int64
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

// sweep looks at up to limit entries of the next table that is due, if any is.
func (s *Store) sweep(limit int) error {
	for range s.sweeper.tables {
		s.sweeper.turn = (s.sweeper.turn + 1) % len(s.sweeper.tables)
		if t := s.sweeper.tables[s.sweeper.turn]; t.sweepDue() {
			if err := t.sweep(limit); err != nil {
				return fmt.Errorf("removing expired entries of state %q: %w", t.Name, err)
			}
			return nil
		}
	}
	return nil
}

// scheduleSweep wakes the owner now, or when processing time will make a pass due.
func (s *Store) scheduleSweep() {
	if slices.ContainsFunc(s.sweeper.tables, (*Table).sweepDue) {
		s.wake()
		return
	}
	idleThrough := int64(math.MaxInt64)
	for _, t := range s.sweeper.tables {
		if t.passWanted() {
			idleThrough = min(idleThrough, t.pass.restUntil)
		} else if t.TTL.Clock == layout.ProcessingTime {
			idleThrough = min(idleThrough, t.pass.idleThrough)
		}
	}
	if idleThrough < math.MaxInt64 {
		s.sweeper.alarm.set(s, max(idleThrough+1, s.now().UnixMilli()+shortestSleep))
	}
}

func (t *Table) sweepDue() bool { return t.pass.cursor != nil || t.passWanted() && !t.resting() }

func (t *Table) passWanted() bool {
	now, known := t.clock()
	return known && now > t.pass.idleThrough
}

func (t *Table) resting() bool {
	return t.store.writes < t.pass.restWrites && t.store.now().UnixMilli() < t.pass.restUntil
}

func (t *Table) sweep(limit int) error {
	now, _ := t.clock()
	p, expired := &t.pass, &t.store.sweeper.expired
	if p.cursor == nil {
		p.cursor, p.started, p.oldest, p.tombstones = t.store.keyed.Walk(t.id), now, now, 0
	}
	expired.reset()
	steps := t.store.keyed.ScanSteps()
	done, err := p.cursor.Next(func(key, value []byte) bool {
		// A malformed value is left for a read to report.
		if header, _, ok := layout.CutHeader(value); ok {
			if lastUse := t.lastUse(header, now); t.hasExpired(lastUse, now) {
				expired.add(key, nil)
			} else {
				p.oldest = min(p.oldest, lastUse)
			}
		}
		limit--
		p.tombstones--
		return limit > 0 && !expired.full(maxPage)
	})
	p.tombstones += int64(t.store.keyed.ScanSteps() - steps)
	for i := 0; err == nil && i < expired.len(); i++ {
		key, _ := expired.at(i)
		err = t.expire(key)
	}
	if done || err != nil {
		p.cursor = nil
	}
	if done && err == nil {
		p.idleThrough = max(addCapped(p.oldest, t.TTL.Millis-1), addCapped(p.started, t.TTL.Millis/passesPerTTL))
		if p.tombstones > freeTombstones {
			p.restWrites = t.store.writes + uint64(p.tombstones/tombstonesPerWrite)
			p.restUntil = addCapped(t.store.now().UnixMilli(), p.tombstones/tombstonesPerMilli)
		}
	}
	return err
}
