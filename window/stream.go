package window

import (
	"cmp"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// A key is busy if a record has this many partners.
const busy = 4

// sharedTimer is no slot's number.
const sharedTimer = 0

// stream is one side of an interval join: the records that wait for partners.
//
// A record's timer removes it without a read. But on an inner side the records of a busy
// key are removed by later ones of the other side, which have just read them. In case none
// comes, those that expire within one period share two timers: at its start, and for the last of them.
type stream[K, V any] struct {
	Side[K, V]
	// index, 0 or 1, is the lowest bit of its timers' numbers; the rest is that of the slot, or sharedTimer.
	index int64
	// from and through are where a record's partners lie, and life is how long it waits for them.
	from, through, life int64
	// period is so short that a record which is in time comes before the start of its own.
	period  int64
	records *buffer[K, V]
	// lonely marks the records that have had no partner. It is nil unless the side is outer.
	lonely   *state.Map[K, slot, bool]
	operator *operator[K]
}

func (s *stream[K, V]) declare(o *operator[K], part string, keys codec.Codec[K]) (err error) {
	s.life, s.period, s.operator = max(0, s.through)+o.lateness, max(1, s.through), o
	if s.records, err = newBuffer(o, part, keys, s.Records); err == nil && s.Outer {
		s.lonely, err = state.NewMap(o.store, o.part(part+"-lonely"), keys, slots, codec.Bool)
	}
	return err
}

// added sees to the end of a new record, which has found so many partners.
func (s *stream[K, V]) added(key K, placed slot, partners int) error {
	number, due := placed.Second, placed.First+s.life
	if !s.Outer && partners >= busy {
		number, due = sharedTimer, floorTo(due, s.period)
	} else if s.Outer && partners == 0 {
		if err := s.lonely.Put(key, placed, true); err != nil {
			return err
		}
	}
	return s.operator.timers.Set(state.In(key, number<<1|s.index), due)
}

// met is told that a record of the other side has found so many partners in a span.
func (s *stream[K, V]) met(key K, span state.Span[slot], partners int) error {
	switch {
	case s.Outer && partners > 0:
		return s.lonely.DeleteRange(key, span)
	case !s.Outer && partners >= busy:
		unfired, err := s.operator.unfired(key)
		if err != nil {
			return err
		}
		return s.trim(key, unfired)
	}
	return nil
}

// trim removes the records that expire before a time.
func (s *stream[K, V]) trim(key K, before int64) error {
	return s.records.DeleteRange(key, state.Below(slot{First: before - s.life}))
}

// expire removes the records of a timer. It first hands to alone one that is outer and had no partner.
func (s *stream[K, V]) expire(timer state.Scoped[K, int64], due int64, alone func(int64, V) error) error {
	key, placed := timer.Key, slot{First: due - s.life, Second: timer.Namespace >> 1}
	if placed.Second == sharedTimer {
		return s.expireShared(timer, due)
	}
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

func (s *stream[K, V]) expireShared(timer state.Scoped[K, int64], due int64) error {
	if err := s.trim(timer.Key, due+1); err != nil || due != floorTo(due, s.period) {
		return err
	}
	last, found, err := first(s.records.Range(timer.Key, state.Below(slot{First: due + s.period - s.life}).Backward()))
	if !found {
		return err
	}
	return s.operator.timers.Set(timer, last.Key.First+s.life)
}
