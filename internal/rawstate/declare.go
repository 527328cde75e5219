package rawstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

var errDropped = errors.New("it has been dropped")

// entry is one state of the catalogue.
type entry struct {
	catalog.State
	store   *Store
	dropped bool
	// restored holds the elements of operator state until it is declared.
	restored [][]byte
	// bytes is its part of the store's operatorBytes.
	bytes int

	// closed has, for each cohort, the time through which this set of event timers
	// has fired, which can be ahead of the watermark. It is nil until the first Advance.
	closed []mark

	// A declared state has one of these. So has any state with a TTL.
	table     *Table
	queue     *Queue
	list      *List
	broadcast *Broadcast
}

// Err reports why the state cannot be used any longer, if that is so.
func (e *entry) Err() error {
	if e.dropped {
		return errDropped
	}
	return e.store.err
}

func (e *entry) declared() bool {
	return e.table != nil && e.table.inUse || e.queue != nil || e.list != nil || e.broadcast != nil
}

// elements returns operator state for a snapshot.
func (e *entry) elements() [][]byte {
	switch {
	case e.list != nil:
		return e.list.Elements()
	case e.broadcast != nil:
		return e.broadcast.Elements()
	default:
		return e.restored
	}
}

// inherited returns how many elements at the start of a union list are still as the restore handed them out.
func (e *entry) inherited() int {
	switch {
	case e.Kind != catalog.UnionList:
		return 0
	case e.list != nil:
		return e.list.untouched
	}
	return len(e.restored)
}

// declare checks a declaration against the catalogue and enters it. It reports
// whether the state is new, and so known to be empty.
func (s *Store) declare(want catalog.State) (e *entry, isNew bool, err error) {
	if err := cmp.Or(s.err, want.Validate()); err != nil {
		return nil, false, err
	}
	e = s.states[want.Name]
	if s.readOnly {
		if want.TTL = (catalog.TTL{}); e != nil {
			want.TTL = e.TTL
		}
	}
	if e == nil {
		if err := catalog.Check(append(s.descriptions(), want)); err != nil {
			return nil, false, err
		}
		e = &entry{State: want, store: s}
		s.states[want.Name], s.encoded = e, nil
		return e, true, nil
	}
	if err := want.Succeed(&e.State); err != nil {
		return nil, false, err
	}
	if e.declared() && (want.TTL != e.TTL || len(want.Values) != len(e.Values)) {
		return nil, false, fmt.Errorf("state %q is %w: it is already declared with another TTL or codec version",
			want.Name, ref.ErrIncompatible)
	}
	if want.TTL != e.TTL {
		e.Revision++
	}
	e.TTL, e.Values, e.Types, s.encoded = want.TTL, want.Values, want.Types, nil
	return e, false, nil
}

func (s *Store) descriptions() []catalog.State {
	states := make([]catalog.State, 0, len(s.states)+1)
	for _, e := range s.states {
		states = append(states, e.State)
	}
	return states
}

// States returns the catalogue, sorted by name.
func (s *Store) States() []catalog.State {
	states := s.descriptions()
	slices.SortFunc(states, func(a, b catalog.State) int { return cmp.Compare(a.Name, b.Name) })
	return states
}

// Declared reports whether a state has been declared since the restore.
func (s *Store) Declared(name string) bool {
	e := s.states[name]
	return e != nil && e.declared()
}

// Drop deletes a state and its description, if there is one of that name.
func (s *Store) Drop(name string) error {
	e := s.states[name]
	if e == nil || s.err != nil {
		return s.err
	}
	if id, keyed := e.ID(); keyed {
		if err := s.Together(func() error { return s.deleteAll(id) }); err != nil {
			return err
		}
	}
	if e.queue != nil {
		e.queue.alarm.stop()
	}
	s.eventQueues = slices.DeleteFunc(s.eventQueues, func(q *Queue) bool { return q == e.queue })
	s.stopExpiry(e.table)
	e.count(0)
	e.dropped, s.encoded = true, nil
	delete(s.states, name)
	return nil
}

func (s *Store) deleteAll(id statebackend.StateID) error {
	var keys page
	for cursor, done := s.keyed.Walk(id), false; !done; {
		keys.reset()
		var err error
		done, err = cursor.Next(func(key, _ []byte) bool {
			keys.add(key, nil)
			return !keys.full(maxPage)
		})
		for i := 0; err == nil && i < keys.len(); i++ {
			key, _ := keys.at(i)
			s.writes++
			err = s.keyed.Delete(key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
