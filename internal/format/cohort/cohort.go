// Package cohort splits and joins the times that go with key groups: see [taskstate.Cohort].
// It never changes a cohort that it is given, and its results may share their parts.
package cohort

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
)

// Of returns the cohorts of a task, narrowed to some or all of its groups.
func Of(task taskstate.Unkeyed, groups ref.Range) []taskstate.Cohort {
	if len(task.Cohorts) == 0 {
		return []taskstate.Cohort{{Groups: groups, Watermark: task.Watermark}}
	}
	var narrowed []taskstate.Cohort
	for _, c := range task.Cohorts {
		if c.Groups = c.Groups.Intersect(groups); c.Groups.Len() > 0 {
			narrowed = append(narrowed, c)
		}
	}
	return narrowed
}

// Set gives a task its cohorts, which are in order, and joins the neighbours that are level.
func Set(task *taskstate.Unkeyed, cohorts []taskstate.Cohort) {
	task.Watermark, task.Cohorts = nil, nil
	for _, c := range cohorts {
		task.Watermark = later(task.Watermark, c.Watermark)
		if last := len(task.Cohorts) - 1; last >= 0 && level(task.Cohorts[last], c) {
			task.Cohorts[last] = join(task.Cohorts[last], c)
		} else {
			task.Cohorts = append(task.Cohorts, c)
		}
	}
	if len(task.Cohorts) == 1 && task.Cohorts[0].Target == nil && len(task.Cohorts[0].States) == 0 {
		task.Cohorts = nil
	}
}

// level reports whether no key could tell which of two cohorts it is in.
func level(a, b taskstate.Cohort) bool {
	return same(a.Watermark, b.Watermark) && same(a.Target, b.Target) &&
		slices.EqualFunc(a.States, b.States, func(a, b taskstate.CohortState) bool {
			return a.Name == b.Name && same(a.Closed, b.Closed) && a.Millis == b.Millis && a.EventTime == b.EventTime && same(a.Since, b.Since)
		})
}

// join adds b to a, which it follows.
func join(a, b taskstate.Cohort) taskstate.Cohort {
	joined := a
	joined.Groups.End, joined.States = b.Groups.End, slices.Clone(a.States)
	for i := range joined.States {
		first, second := a.States[i].Pass, b.States[i].Pass
		if joined.States[i].Pass = nil; first == nil || second == nil {
			continue
		}
		pass := taskstate.Pass{Started: min(first.Started, second.Started), Oldest: min(first.Oldest, second.Oldest), Next: first.Next}
		if len(second.Next) > 0 && (len(first.Next) == 0 || bytes.Compare(second.Next, first.Next) < 0) {
			pass.Next = second.Next
		}
		joined.States[i].Pass = &pass
	}
	return joined
}

// Blend returns one cohort, without groups, for keys that may come from any of the
// given ones. Nothing expires in it earlier than it would have, and none of the
// named sets of event timers is open where it was closed.
func Blend(cohorts []taskstate.Cohort, eventTimers []string) taskstate.Cohort {
	var blend taskstate.Cohort
	var highest *int64
	states := map[string]taskstate.CohortState{}
	for _, c := range cohorts {
		if c.Watermark != nil && (blend.Watermark == nil || *c.Watermark < *blend.Watermark) {
			blend.Watermark = c.Watermark
		}
		highest = later(highest, later(c.Watermark, c.Target))
		for _, s := range c.States {
			other := states[s.Name]
			s.Closed, s.Since, s.Millis, s.Pass = later(s.Closed, other.Closed), later(s.Since, other.Since), max(s.Millis, other.Millis), nil
			states[s.Name] = s
		}
	}
	if !same(highest, blend.Watermark) && *highest < EndOfTime {
		for _, name := range eventTimers {
			states[name] = taskstate.CohortState{Name: name, Closed: later(states[name].Closed, highest)}
		}
	}
	for _, s := range states {
		blend.States = append(blend.States, s)
	}
	Sort(blend.States)
	return blend
}

// EndOfTime stands for the end of an input, as does any later time. It is well below
// the maximum, so that it still does after an allowance for lateness has been subtracted.
const EndOfTime = 1 << 62

// Sort puts the states of a cohort in their stored order.
func Sort(states []taskstate.CohortState) {
	slices.SortFunc(states, func(a, b taskstate.CohortState) int { return cmp.Compare(a.Name, b.Name) })
}

// Check reports cohorts that are malformed or do not divide groups. Having none is in order.
func Check(cohorts []taskstate.Cohort, groups ref.Range) error {
	next := groups.Start
	for i, c := range cohorts {
		if c.Groups.Start != next || c.Groups.End <= next || i == len(cohorts)-1 && c.Groups.End != groups.End {
			return fmt.Errorf("the times of key groups %v leave a gap or an overlap in the task's %v", c.Groups, groups)
		}
		next = c.Groups.End
		for _, s := range c.States {
			if s.Millis < 0 || s.Pass != nil && len(s.Pass.Next) > 0 && len(s.Pass.Next) < bytekey.HeaderSize {
				return fmt.Errorf("the expiry of state %q in key groups %v is malformed", s.Name, c.Groups)
			}
		}
	}
	return nil
}

func same(a, b *int64) bool { return a == b || a != nil && b != nil && *a == *b }

func later(a, b *int64) *int64 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}
