package rawstate

import (
	"math"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// noTime is the record time of a record that has none.
const noTime = math.MinInt64

// SetRecordTime gives the event time of the writes that follow.
func (s *Store) SetRecordTime(at int64) {
	if s.recordTime = at; at >= cohort.EndOfTime {
		s.recordTime = noTime
	}
}

// RecordTime returns the event time of the record or timer in hand, or [math.MinInt64] if it has none.
func (s *Store) RecordTime() int64 { return s.recordTime }

// Watermark returns the latest time through which any key's timers count as fired.
// A callback does not see how far other sets have been advanced.
func (s *Store) Watermark() (int64, bool) {
	highest := s.firing.eventTime
	for i := range s.cohorts {
		highest = highest.orLater(s.reached(i))
	}
	if s.firing.eventTime.known {
		return highest.at, true
	}
	for _, q := range s.eventQueues {
		for _, closed := range q.closed {
			highest = highest.orLater(closed)
		}
	}
	return highest.at, highest.known
}

// reached returns a cohort's event time as its keys see it. Records are judged as
// if interrupted firing had finished; the timers that are left see their own times.
func (s *Store) reached(index int) mark {
	c := &s.cohorts[index]
	if s.firing.eventTime.known {
		return c.watermark
	}
	return c.watermark.orLater(c.target)
}

// ResumeTime returns the time that every cohort has reached, or was on its way to.
func (s *Store) ResumeTime() (int64, bool) {
	lowest := markAt(math.MaxInt64)
	for _, c := range s.cohorts {
		if reached := c.watermark.orLater(c.target); lowest.after(reached) {
			lowest = reached
		}
	}
	return lowest.at, lowest.known
}

// WatermarksDiffer reports whether [Queue.Watermark] and [Queue.Fired] need their key.
func (q *Queue) WatermarksDiffer() bool { return len(q.store.cohorts) > 1 }

func (q *Queue) cohortOfKey(key []byte) (index int, err error) {
	if err := q.Err(); err != nil || !q.WatermarksDiffer() {
		return 0, err
	}
	group, err := q.store.groupOf(key, nil)
	if err != nil {
		return 0, err
	}
	return q.store.cohortOf(group), nil
}

// Fired returns the time to which firing has really come for an encoded key.
func (q *Queue) Fired(key []byte) (at int64, known bool, err error) {
	index, err := q.cohortOfKey(key)
	if err != nil {
		return 0, false, err
	}
	fired := q.store.cohorts[index].watermark
	if fired.at > math.MinInt64 {
		fired.at-- // another set may have brought it here
	}
	if q.closed != nil {
		fired = fired.orLater(q.closed[index])
	}
	return fired.at, fired.known, nil
}

// Watermark returns the time through which the timers of an encoded key count as fired.
func (q *Queue) Watermark(key []byte) (at int64, known bool, err error) {
	index, err := q.cohortOfKey(key)
	if err != nil {
		return 0, false, err
	}
	reached := q.store.reached(index)
	if f := &q.store.firing; f.eventTime.known && reached == f.eventTime && f.callback != q && reached.at > math.MinInt64 {
		reached.at-- // another set has brought event time here, and this one's timers may be still to come
	}
	if q.closed != nil {
		reached = reached.orLater(q.closed[index])
	}
	return reached.at, reached.known, nil
}

// close makes a cohort's timers count as fired through a time.
func (e *entry) close(index int, through int64) {
	if e.closed == nil {
		e.closed = make([]mark, len(e.store.cohorts))
	}
	e.closed[index] = e.closed[index].orLater(markAt(through))
}

// closeAll is close for every cohort.
func (e *entry) closeAll(through int64) {
	for i := range e.store.cohorts {
		e.close(i, through)
	}
}

// AdvanceWatermark raises event time towards to. It stops at the first pending
// event timer, so that no state expires under a timer that has yet to read it.
func (s *Store) AdvanceWatermark(to int64) error {
	if s.err != nil || to >= cohort.EndOfTime || !markAt(to).after(s.lowest) {
		return s.err
	}
	next, _, err := s.nextEventTimer(to)
	if err != nil || !markAt(next).after(s.lowest) {
		return err
	}
	s.lowest = markAt(next)
	for i := range s.cohorts {
		s.raise(i, s.lowest)
	}
	return nil
}

func (s *Store) raise(index int, to mark) {
	c := &s.cohorts[index]
	if !to.after(c.watermark) {
		return
	}
	first := !c.watermark.known
	c.watermark = to
	for _, t := range s.sweeper.tables {
		if e := t.expiries[index]; e.clock == layout.EventTime {
			if first && !e.since.known {
				e.since = to
			}
			if e.sweepDue() {
				s.wake()
			}
		}
	}
}

func (s *Store) findLowest() {
	s.lowest = s.cohorts[0].watermark
	for _, c := range s.cohorts {
		if s.lowest.after(c.watermark) {
			s.lowest = c.watermark
		}
	}
}

// NextEventTimer returns the time of the first event timer of any declared set.
func (s *Store) NextEventTimer() (at int64, pending bool, err error) {
	if s.err != nil {
		return 0, false, s.err
	}
	if at, pending, err = s.nextEventTimer(math.MaxInt64); !pending {
		at = 0
	}
	return at, pending, err
}

// nextEventTimer returns the limit if there is no timer up to it.
func (s *Store) nextEventTimer(limit int64) (at int64, pending bool, err error) {
	for _, q := range s.eventQueues {
		first, err := q.first(limit)
		if err != nil {
			return 0, false, err
		}
		if first != nobody {
			limit, pending = first.at, true
		}
	}
	return limit, pending, nil
}
