package rawstate

import (
	"math"
	"sort"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// liveCohort is a [taskstate.Cohort] in use. Its states' parts are in entry.closed and Table.expiries.
type liveCohort struct {
	groups            ref.Range
	watermark, target mark
}

// cohortOf returns the index of the cohort that has a key group.
func (s *Store) cohortOf(group int) int {
	if len(s.cohorts) == 1 {
		return 0
	}
	return sort.Search(len(s.cohorts), func(i int) bool { return group < s.cohorts[i].groups.End })
}

// restoreCohorts also puts each state with a TTL under the sweep, declared or not.
func (s *Store) restoreCohorts(restored taskstate.Unkeyed) error {
	if err := cohort.Check(restored.Cohorts, s.groups); err != nil {
		return err
	}
	stored := cohort.Of(restored, s.groups)
	parts := make([]map[string]taskstate.CohortState, len(stored))
	for i, c := range stored {
		s.cohorts = append(s.cohorts, liveCohort{groups: c.Groups, watermark: markOf(c.Watermark), target: markOf(c.Target)})
		parts[i] = map[string]taskstate.CohortState{}
		for _, part := range c.States {
			parts[i][part.Name] = part
		}
	}
	var tables []*Table
	for _, state := range s.States() {
		e := s.states[state.Name]
		if shape, keyed := e.Kind.Shape(); keyed && shape != statebackend.Queue {
			e.table = newTable(e)
			tables = append(tables, e.table)
		}
		for i := range stored {
			part, found := parts[i][e.Name]
			if e.Kind == catalog.EventTimers && part.Closed != nil {
				e.close(i, *part.Closed)
			}
			if e.table == nil {
				continue
			}
			if !found && e.TTL.Clock != layout.NoClock {
				part = taskstate.CohortState{Millis: e.TTL.Millis, EventTime: e.TTL.Clock == layout.EventTime, Since: e.Since}
			}
			e.table.expiries = append(e.table.expiries, restoreExpiry(e.table, i, part))
		}
		e.Since = nil
	}
	if s.readOnly {
		for _, t := range tables {
			t.keepStoredTTL()
		}
		return nil
	}
	if err := s.restartEndedClocks(tables); err != nil {
		return err
	}
	s.findLowest()
	for _, t := range tables {
		// Another task may have changed the TTL in the catalogue that all of them share.
		if err := t.followTTL(false); err != nil {
			return err
		}
	}
	return nil
}

// restartEndedClocks deals with format version 1, which stored the end of an input as
// the watermark. What had expired by it goes, and the rest waits for the first real one.
func (s *Store) restartEndedClocks(tables []*Table) error {
	for i := range s.cohorts {
		c := &s.cohorts[i]
		if c.watermark.at < cohort.EndOfTime {
			continue
		}
		for _, t := range tables {
			if e := t.expiries[i]; e.clock == layout.EventTime {
				if err := e.removeExpired(); err != nil {
					return err
				}
				e.since, e.pass = mark{}, pass{}
			}
		}
		c.watermark = mark{}
	}
	return nil
}

func (s *Store) saveCohorts(unkeyed *taskstate.Unkeyed) {
	saved := make([]taskstate.Cohort, len(s.cohorts))
	for i, c := range s.cohorts {
		saved[i] = taskstate.Cohort{Groups: c.groups, Watermark: c.watermark.pointer()}
		if c.target.after(c.watermark) {
			saved[i].Target = c.target.pointer()
		}
		for _, e := range s.states {
			if e.closed != nil && e.closed[i].known && !c.watermark.after(e.closed[i]) {
				saved[i].States = append(saved[i].States, taskstate.CohortState{Name: e.Name, Closed: e.closed[i].pointer()})
			} else if e.table != nil && len(e.table.expiries) > 0 {
				saved[i].States = append(saved[i].States, e.table.expiries[i].save())
			}
		}
		cohort.Sort(saved[i].States)
	}
	cohort.Set(unkeyed, saved)
}

// mark is a time that may not be known yet. One that is not comes before all others.
type mark struct {
	at    int64
	known bool
}

func markAt(at int64) mark { return mark{at, true} }

func markOf(at *int64) mark {
	if at == nil {
		return mark{}
	}
	return markAt(*at)
}

func (m mark) pointer() *int64 {
	if !m.known {
		return nil
	}
	return new(m.at)
}

func (m mark) after(other mark) bool { return m.known && (!other.known || m.at > other.at) }

func (m mark) orLater(other mark) mark {
	if other.after(m) {
		return other
	}
	return m
}

// addCapped adds a span that is not negative to a time, without overflow.
func addCapped(at, span int64) int64 { return min(at, math.MaxInt64-span) + span }
