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

// stream is one side of an interval join. Each of its records has a timer to remove it.
type stream[K, V any] struct {
	Side[K, V]
	// index, 0 or 1, is the lowest bit of its timers' numbers; the rest is that of the slot.
	index int64
	// from and through are where a record's partners lie, and life is how long it waits for them.
	from, through, life int64
	records             *buffer[K, V]
	// lonely marks the records that have had no partner. It is nil unless the side is outer.
	lonely *state.Map[K, slot, bool]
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

func (s *stream[K, V]) declare(o *operator[K], part string, keys codec.Codec[K]) (err error) {
	s.life = max(0, s.through) + o.lateness
	if s.records, err = newBuffer(o, part, keys, s.Records); err == nil && s.Outer {
		s.lonely, err = state.NewMap(o.store, o.part(part+"-lonely"), keys, slots, codec.Bool)
	}
	return err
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
		partners, paired := during(at+own.from, at+own.through), false
		for partner, err := range other.records.Range(key, partners) {
			if paired = true; err == nil {
				err = pair(partner.Key.First, partner.Value)
			}
			if err != nil {
				return err
			}
		}
		if paired && other.Outer {
			err = other.lonely.DeleteRange(key, partners)
		} else if !paired && own.Outer {
			err = own.lonely.Put(key, placed, true)
		}
		return cmp.Or(err, o.timers.Set(state.In(key, placed.Second<<1|own.index), at+own.life))
	})
}

func (j *IntervalJoin[K, L, R]) expire(timer state.Scoped[K, int64], at int64) error {
	if timer.Namespace&1 == j.left.index {
		return j.left.remove(timer, at, func(at int64, record L) error {
			return j.emit(Joined[K, L, R]{Key: timer.Key, Left: record, LeftAt: at, HasLeft: true})
		})
	}
	return j.right.remove(timer, at, func(at int64, record R) error {
		return j.emit(Joined[K, L, R]{Key: timer.Key, Right: record, RightAt: at, HasRight: true})
	})
}

// remove deletes the record of a timer, after handing it to alone if it is outer and had no partner.
func (s *stream[K, V]) remove(timer state.Scoped[K, int64], due int64, alone func(int64, V) error) error {
	key, placed := timer.Key, slot{First: due - s.life, Second: timer.Namespace >> 1}
	if !s.Outer {
		return s.records.Delete(key, placed)
	}
	lonely, _, err := s.lonely.Get(key, placed)
	if lonely {
		var record V
		if record, _, err = s.records.Get(key, placed); err == nil {
			err = cmp.Or(alone(placed.First, record), s.lonely.Delete(key, placed))
		}
	}
	return cmp.Or(err, s.records.Delete(key, placed))
}
