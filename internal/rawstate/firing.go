package rawstate

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// firing is where a store is in firing timers.
type firing struct {
	// advancing is set within an Advance, and target is where that takes event time.
	advancing bool
	target    mark
	// callback is the queue whose callback is running, and eventTime the time of an event timer's.
	callback  *Queue
	eventTime mark

	pause func() error
}

// BetweenTimers sets what an outermost Advance calls between two timers. It may be nil.
func (s *Store) BetweenTimers(pause func() error) { s.firing.pause = pause }

// NoteChange tells the store of a change outside keyed state that a checkpoint would
// capture, such as output. A callback that fails after it is half done.
func (s *Store) NoteChange() { s.otherChanges++ }

func (s *Store) changes() uint64 { return s.writes + s.otherChanges }

// keepTarget remembers where an interrupted Advance was taking event time.
func (s *Store) keepTarget() {
	for i := range s.cohorts {
		s.cohorts[i].target = s.cohorts[i].target.orLater(s.firing.target)
	}
}

// Fire is called for a timer that is due. Its slices are lent for the call.
type Fire func(at int64, key, namespace []byte) error

// Advance removes and fires every timer up to and including to, in order of
// time. In a queue that goes by event time the watermark follows along, unless
// to is the end of an input.
func (q *Queue) Advance(to int64, fire Fire) (err error) {
	if len(q.firing) > 0 {
		return errors.New("its timers cannot be advanced from one of their own callbacks")
	}
	defer func() { err = cmp.Or(err, q.setAlarm()) }()
	first, err := q.first(to)
	if err == nil && first != nobody {
		err = q.fireAll(to, fire)
	}
	if err == nil && q.Kind == catalog.EventTimers && to < cohort.EndOfTime {
		q.closeAll(to)
		err = q.store.AdvanceWatermark(to)
	}
	return err
}

func (q *Queue) fireAll(to int64, fire Fire) error {
	s, f := q.store, &q.store.firing
	outermost := !f.advancing
	if outermost {
		f.advancing = true
		if q.Kind == catalog.EventTimers && to < cohort.EndOfTime {
			f.target = markAt(to)
		}
	}
	var fired uint64
	defer func(callback *Queue, eventTime mark, recordTime int64) {
		q.abandonCallback(errPanicked)
		f.callback, f.eventTime, s.recordTime = callback, eventTime, recordTime
		s.fired.Add(fired)
		if outermost {
			f.advancing, f.target = false, mark{}
		}
	}(f.callback, f.eventTime, s.recordTime)

	for {
		first, err := q.first(to)
		if err != nil || first == nobody {
			return err
		}
		if err := q.enter(first.at, to); err != nil {
			return err
		}
		if err := q.fireFront(first.group, fire); err != nil {
			return err
		}
		if fired++; outermost && f.pause != nil && q.anyMayBeDue(to) {
			f.callback, f.eventTime = nil, mark{}
			if err := f.pause(); err != nil {
				s.keepTarget()
				return err
			}
		}
	}
}

// Has reports whether a timer is pending.
func (q *Queue) Has(at int64, key, namespace []byte) (bool, error) {
	if err := q.locate(at, key, namespace); err != nil || !q.anyMayBeDue(at) {
		return false, err
	}
	_, found, err := q.store.keyed.Get(q.key)
	return found, err
}

func (q *Queue) anyMayBeDue(to int64) bool {
	first := q.earliest.first()
	return first != nobody && first.at <= to
}

// enter sets the times that the callback of a timer sees.
func (q *Queue) enter(at, to int64) error {
	s := q.store
	s.firing.callback, s.recordTime = q, noTime
	if q.Kind != catalog.EventTimers {
		return nil
	}
	if at >= cohort.EndOfTime {
		s.firing.eventTime = mark{}
		return nil
	}
	s.firing.eventTime, s.recordTime = markAt(at), at
	if q.closeAll(at); to >= cohort.EndOfTime {
		return nil
	}
	return s.AdvanceWatermark(at)
}

// fireFront fires the timer that first has just found.
func (q *Queue) fireFront(index int, fire Fire) error {
	whole := append(q.firing, q.front...)
	if err := q.delete(whole); err != nil {
		return err
	}
	q.firing, q.changesAtFiring = whole, q.store.changes()
	q.earliest.set(index, q.runnerUp)
	at, key, namespace, _ := layout.ParseTimer(whole[bytekey.HeaderSize:])
	if err := fire(at, key, namespace); err != nil {
		q.abandonCallback(err)
		return err
	}
	q.firing = whole[:0]
	return q.store.wrote()
}

// abandonCallback deals with a callback that has not finished, if there is one. Its
// timer is put back if it has changed nothing; otherwise the store is broken.
func (q *Queue) abandonCallback(cause error) {
	s, whole := q.store, q.firing
	if q.firing = whole[:0]; len(whole) == 0 || s.err != nil {
		return
	}
	if s.changes() != q.changesAtFiring {
		s.fail(fmt.Errorf("a callback of the timers %q stopped half way: %w", q.Name, cause))
	} else if !q.dropped {
		if err := q.put(whole); err != nil {
			s.fail(err)
		}
	}
}
