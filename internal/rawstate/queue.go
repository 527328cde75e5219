package rawstate

import (
	"math"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// The heads of one queue share headBudget bytes, within these limits for each.
const (
	headBudget   = 4 << 20
	smallestHead = 256
	largestHead  = 8 << 10
)

// Queue is a set of timers. All of them are in the backend; the first few of
// each key group are in memory too.
type Queue struct {
	*entry
	id        statebackend.StateID
	heads     []head
	headLimit int
	earliest  tournament

	// firing is the whole key of the timer whose callback is running, or empty.
	firing []byte
	// changesAtFiring is the count of changes when that callback began.
	changesAtFiring uint64
	key, scratch    []byte

	// loading is the head that collect, which is addToHead bound once, fills.
	loading   *head
	malformed bool
	collect   statebackend.Visitor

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
		groups := s.groups.Len()
		q := &Queue{
			entry: e, id: id, heads: make([]head, groups), earliest: newTournament(groups),
			headLimit: min(max(headBudget/max(1, groups), smallestHead), largestHead),
		}
		q.collect = q.addToHead
		for i := range q.heads {
			q.heads[i].complete = isNew
			q.rank(i)
		}
		if e.queue = q; e.Kind == catalog.EventTimers {
			s.eventQueues = append(s.eventQueues, q)
		}
	}
	return e.queue, e.queue.setAlarm()
}

func (q *Queue) rank(index int) { q.earliest.set(index, q.heads[index].contender(index)) }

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

// split returns the index of the head that a whole key belongs to, and its member.
func (q *Queue) split(whole []byte) (index int, member []byte) {
	return statebackend.GroupOf(whole) - q.store.groups.Start, whole[statebackend.HeaderSize:]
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
	index, member := q.split(whole)
	h := &q.heads[index]
	if !h.covers(member) {
		return nil
	}
	if place, found := h.search(member); !found {
		h.insertAt(place, member)
		h.trim(q.headLimit)
		if len(h.data) > 2*h.size {
			q.scratch = h.compact(q.scratch)
		}
		q.rank(index)
	}
	return nil
}

// Delete removes a timer, if it is there.
func (q *Queue) Delete(at int64, key, namespace []byte) error {
	if err := q.locate(at, key, namespace); err != nil {
		return err
	}
	if err := q.store.keyed.Delete(q.key); err != nil {
		return err
	}
	index, member := q.split(q.key)
	if h := &q.heads[index]; h.covers(member) {
		if place, found := h.search(member); found {
			h.removeAt(place)
			q.rank(index)
		}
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

// first returns the group whose head begins with the first timer, or nobody if
// there is no timer up to the limit.
func (q *Queue) first(limit int64) (contender, error) {
	err := q.Err()
	for err == nil {
		first := q.earliest.first()
		if first == nobody || first.at > limit {
			break
		}
		if !q.heads[first.group].empty() {
			return first, nil
		}
		err = q.load(first.group)
	}
	return nobody, err
}

// load fills an empty head from the backend.
func (q *Queue) load(index int) error {
	h := &q.heads[index]
	q.scratch = append(statebackend.AppendHeader(q.scratch[:0], q.store.groups.Start+index, q.id), h.rest...)
	row, from := q.scratch[:statebackend.HeaderSize], q.scratch[statebackend.HeaderSize:]
	if len(from) == 0 {
		from = nil
	}
	q.loading, q.malformed, h.complete = h, false, true
	err := q.store.keyed.ScanRow(row, statebackend.Span{Lower: from}, q.collect)
	if err == nil && q.malformed {
		err = ErrMalformed
	}
	if err != nil {
		*h = head{rest: append(h.rest[:0], from...)}
	}
	q.rank(index)
	return err
}

func (q *Queue) addToHead(member, _ []byte) bool {
	h := q.loading
	if _, _, _, ok := layout.ParseTimer(member); !ok {
		q.malformed = true
		return false
	}
	if !h.empty() && h.size+len(member)+slotSize > q.headLimit {
		h.rest, h.complete = append(h.rest[:0], member...), false
		return false
	}
	h.insertAt(len(h.slots), member)
	return true
}

// setAlarm arranges to wake the owner at the first timer, in processing time.
func (q *Queue) setAlarm() error {
	if q.Kind != catalog.ProcessingTimers {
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
