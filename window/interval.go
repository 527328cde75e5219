package window

import (
	"cmp"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// Interval says how far apart the records of an [IntervalJoin] may be. Its durations are whole milliseconds.
type Interval struct{ from, through, lateness time.Duration }

// Between joins a left record with the right ones from its time plus from
// through its time plus through. Either may be negative.
func Between(from, through time.Duration) Interval { return Interval{from: from, through: through} }

// AllowLateness still joins records that are up to that far behind the watermark.
// It holds the results of outer sides back for as long. The default is none.
func (i Interval) AllowLateness(lateness time.Duration) Interval {
	i.lateness = lateness
	return i
}

// IntervalJoin joins the records of two streams that have the same key and are
// close in time. A pair comes out when its second record is added. A record that
// lies at or before the watermark less the lateness is late, and joins nothing.
// The [Interval], and which sides are outer, cannot change under one name.
type IntervalJoin[K, L, R any] struct {
	operator[K]
	left  stream[K, L]
	right stream[K, R]
	emit  func(Joined[K, L, R]) error
}

// NewIntervalJoin declares an [IntervalJoin].
func NewIntervalJoin[K, L, R any](store state.Handle, name string, keys codec.Codec[K], interval Interval,
	left Side[K, L], right Side[K, R], emit func(Joined[K, L, R]) error,
) (*IntervalJoin[K, L, R], error) {
	from, through := interval.from.Milliseconds(), interval.through.Milliseconds()
	j := &IntervalJoin[K, L, R]{
		operator: newOperator[K](store, name, interval.lateness), emit: emit,
		left:  stream[K, L]{Side: left, index: 0, from: from, through: through},
		right: stream[K, R]{Side: right, index: 1, from: -through, through: -from},
	}
	j.fire = j.expire
	err := checkDurations(interval.lateness, interval.from, interval.through)
	switch {
	case err != nil:
	case emit == nil || left.Late == nil || right.Late == nil:
		err = errNoCallback
	case from > through:
		err = fmt.Errorf("no time lies from %v through %v", interval.from, interval.through)
	default:
		err = j.declare(keys, fmt.Sprintf("a join from %v through %v with %v of lateness (outer: left %t, right %t)",
			interval.from, interval.through, interval.lateness, left.Outer, right.Outer))
	}
	if err == nil {
		err = cmp.Or(j.left.declare(&j.operator, "left", keys), j.right.declare(&j.operator, "right", keys))
	}
	if err != nil {
		return nil, j.fail(err)
	}
	return j, nil
}

// AddLeft adds a record of the left stream, and gives its pairs so far.
func (j *IntervalJoin[K, L, R]) AddLeft(key K, at int64, record L) error {
	return probe(&j.operator, &j.left, &j.right, key, at, record, func(partnerAt int64, partner R) error {
		return j.emit(Joined[K, L, R]{key, record, partner, at, partnerAt, true, true})
	})
}

// AddRight adds a record of the right stream, and gives its pairs so far.
func (j *IntervalJoin[K, L, R]) AddRight(key K, at int64, record R) error {
	return probe(&j.operator, &j.right, &j.left, key, at, record, func(partnerAt int64, partner L) error {
		return j.emit(Joined[K, L, R]{key, partner, record, partnerAt, at, true, true})
	})
}

// probe stores a record on its own side, and pairs it with those of the other.
func probe[K, V, P any](o *operator[K], own *stream[K, V], other *stream[K, P], key K, at int64, record V, pair func(int64, P) error) error {
	return o.apply(key, at, func(now int64) error {
		if at < now-o.lateness {
			return report(o, own.Late, Late[K, V]{Key: key, At: at, Value: record})
		}
		placed, err := own.records.append(key, at, record)
		if err != nil {
			return err
		}
		span, partners := during(at+own.from, at+own.through), 0
		for partner, err := range other.records.Range(key, span) {
			if partners++; err == nil {
				err = pair(partner.Key.First, partner.Value)
			}
			if err != nil {
				return err
			}
		}
		if err := other.met(key, span, partners); err != nil {
			return err
		}
		return own.added(key, placed, partners)
	})
}

func (j *IntervalJoin[K, L, R]) expire(timer state.Scoped[K, int64], at int64) error {
	if timer.Namespace&1 == j.left.index {
		return j.left.expire(timer, at, func(at int64, record L) error {
			return j.emit(Joined[K, L, R]{Key: timer.Key, Left: record, LeftAt: at, HasLeft: true})
		})
	}
	return j.right.expire(timer, at, func(at int64, record R) error {
		return j.emit(Joined[K, L, R]{Key: timer.Key, Right: record, RightAt: at, HasRight: true})
	})
}
