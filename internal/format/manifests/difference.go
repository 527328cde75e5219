package manifests

import (
	"reflect"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/format/taskstate"
)

// Difference says how the state of one manifest differs from that of an earlier one.
type Difference uint8

const (
	// Changed means that something was written, or that other objects hold the state.
	Changed Difference = iota
	// Later means that only time has moved on: watermarks, or the passes of the sweep.
	Later
	// Same means that a restore could not tell the two apart.
	Same
)

// Since compares the manifest with an earlier one, which may be nil. In doubt it says Changed.
func (m *Manifest) Since(earlier *Manifest) Difference {
	if earlier == nil {
		return Changed
	}
	a, b := *m, *earlier
	a.ID, a.Time, b.ID, b.Time = 0, time.Time{}, 0, time.Time{}
	switch {
	case reflect.DeepEqual(a, b):
		return Same
	case reflect.DeepEqual(a.timeless(), b.timeless()):
		return Later
	}
	return Changed
}

// timeless returns a copy without what moves while nothing is written.
func (m Manifest) timeless() Manifest {
	m.Operators = slices.Clone(m.Operators)
	for i := range m.Operators {
		tasks := slices.Clone(m.Operators[i].Tasks)
		for t := range tasks {
			unkeyed := &tasks[t].Unkeyed
			unkeyed.Watermark, unkeyed.Cohorts = nil, ttlsOf(unkeyed.Cohorts)
		}
		m.Operators[i].Tasks = tasks
	}
	return m
}

// ttlsOf keeps of cohorts only what decides when an entry expires.
func ttlsOf(cohorts []taskstate.Cohort) (ttls []taskstate.Cohort) {
	for _, cohort := range cohorts {
		var states []taskstate.CohortState
		for _, state := range cohort.States {
			if state.Closed, state.Pass = nil, nil; state.Millis > 0 {
				states = append(states, state)
			}
		}
		if states != nil {
			ttls = append(ttls, taskstate.Cohort{Groups: cohort.Groups, States: states})
		}
	}
	return ttls
}
