package rawstate

import (
	"math"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// Queue is a set of timers. They are in the backend, whose table caches the first of each key group.
type Queue struct {
	*entry
	id statebackend.StateID
	// earliest has a time for each group that none of its timers is before. That of the winner is made exact.
	earliest tournament

	// firing is the whole key of the timer whose callback is running, or empty.
	firing []byte
	// changesAtFiring is the count of changes when that callback began.
	changesAtFiring uint64
	key             []byte

	// front is the whole key of the timer that first found, and runnerUp stands for the rest of its group.
	front     []byte
	runnerUp  contender
	malformed bool
	// found is the group and time of front, or nobody once that group has changed.
	found contender
	// collect is takeFront, bound once so that scans do not allocate.
	collect statebackend.Visitor

	// alarm is set for alarmAt, the first timer, in a queue that goes by processing time.
	alarm   alarm
	alarmAt int64
}

// Queue declares a set of timers.
func (s *Store) Queue(want catalog.State) (*Queue, error) {
	e, isNew, err := s.declare(want)
	if err != nil {
		return nil, err
	}
	if e.queue == nil {
		id, _ := e.ID()
		q := &Queue{entry: e, id: id, earliest: newTournament(s.groups.Len()), found: nobody}
		q.collect = q.takeFront
		for i := 0; i < s.groups.Len() && !isNew; i++ {
			q.earliest.set(i, contender{math.MinInt64, i})
		}
		if e.queue = q; e.Kind == catalog.EventTimers {
			s.eventQueues = append(s.eventQueues, q)
		}
	}
	return e.queue, e.queue.setAlarm()
}

// locate builds the whole key of a timer in q.key.
func (q *Queue) locate(at int64, key, namespace []byte) error {
	if err := q.Err(); err != nil {
		return err
	}
	group, err := q.store.groupOf(key, namespace)
	if err == nil {
		q.key = layout.AppendTimer(statebackend.AppendHeader(q.key[:0], group, q.id), at, key, namespace)
	}
	return err
}

// Set adds a timer, unless it is there already.
func (q *Queue) Set(at int64, key, namespace []byte) error {
	if err := q.locate(at, key, namespace); err != nil {
		return err
	}
	if err := q.put(q.key); err != nil {
		return err
	}
	if at < q.alarmAt && q.Kind == catalog.ProcessingTimers {
		q.alarmAt = at
		q.alarm.set(q.store, at)
	}
	return q.store.wrote()
}

func (q *Queue) put(whole []byte) error {
	if err := q.store.keyed.Put(whole, nil); err != nil {
		return err
	}
	q.earliest.lower(contender{layout.TimerTime(whole[bytekey.HeaderSize:]), q.changed(whole)})
	return nil
}

func (q *Queue) delete(whole []byte) error {
	q.changed(whole)
	return q.store.keyed.Delete(whole)
}

// changed forgets what is known of a timer's group, and returns the group's index.
func (q *Queue) changed(whole []byte) (index int) {
	if index = bytekey.GroupOf(whole) - q.store.groups.Start; index == q.found.group {
		q.found = nobody
	}
	return index
}

// Delete removes a timer, if it is there.
func (q *Queue) Delete(at int64, key, namespace []byte) error {
	if err := q.locate(at, key, namespace); err != nil {
		return err
	}
	if err := q.delete(q.key); err != nil {
		return err
	}
	if err := q.store.wrote(); err != nil || at != q.alarmAt {
		return err
	}
	return q.setAlarm()
}

// Next returns the time of the first timer, if there is one.
func (q *Queue) Next() (at int64, pending bool, err error) {
	first, err := q.first(math.MaxInt64)
	if err != nil || first == nobody {
		return 0, false, err
	}
	return first.at, true, nil
}

// first returns the group of the first timer, and leaves that in q.front. It returns
// nobody if there is no timer up to the limit.
func (q *Queue) first(limit int64) (contender, error) {
	if err := q.Err(); err != nil {
		return nobody, err
	}
	for {
		bound := q.earliest.first()
		if bound == nobody || bound.at > limit {
			return nobody, nil
		} else if bound == q.found {
			return bound, nil
		}
		exact, err := q.readFront(bound)
		if q.found = exact; err != nil {
			return nobody, err
		}
		if q.earliest.set(bound.group, exact); exact != nobody && exact.at <= limit && q.earliest.first() == exact {
			return exact, nil
		}
	}
}

// readFront looks at the first two timers of a group. It starts from the
// bound, and so not at the tombstones of the timers that have fired.
func (q *Queue) readFront(bound contender) (contender, error) {
	const rowSize = bytekey.HeaderSize
	q.key = layout.AppendTimer(statebackend.AppendHeader(q.key[:0], q.store.groups.Start+bound.group, q.id), bound.at, nil, nil)
	q.front, q.runnerUp, q.malformed = append(q.front[:0], q.key[:rowSize]...), nobody, false
	if err := q.store.keyed.ScanRow(q.key[:rowSize], statebackend.Span{Lower: q.key[rowSize:]}, q.collect); err != nil {
		return nobody, err
	}
	if q.malformed {
		return nobody, ErrMalformed
	}
	if len(q.front) == rowSize {
		return nobody, nil
	}
	return contender{layout.TimerTime(q.front[rowSize:]), bound.group}, nil
}

func (q *Queue) takeFront(member, _ []byte) bool {
	if len(q.front) == bytekey.HeaderSize {
		_, _, _, ok := layout.ParseTimer(member)
		q.front, q.malformed = append(q.front, member...), !ok
		return ok
	}
	// The rest of the runner-up is checked when it comes to the front.
	if q.malformed = len(member) < layout.MinTimerSize; !q.malformed {
		q.runnerUp = contender{layout.TimerTime(member), bytekey.GroupOf(q.front) - q.store.groups.Start}
	}
	return false
}

// setAlarm arranges to wake the owner at the first timer, in processing time.
func (q *Queue) setAlarm() error {
	if q.Kind != catalog.ProcessingTimers || q.store.readOnly {
		return nil
	}
	first, err := q.first(math.MaxInt64)
	if q.alarmAt = first.at; first == nobody {
		q.alarm.stop()
	} else {
		q.alarm.set(q.store, first.at)
	}
	return err
}
