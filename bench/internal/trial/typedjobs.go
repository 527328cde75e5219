package trial

import (
	"errors"
	"iter"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

type windowKey = state.Scoped[string, int64]

// typedJobs is a workload.JobState on Cairn's public API.
type typedJobs struct {
	store     *cairn.Store
	profiles  *state.Value[string, workload.Profile]
	seen      *state.Value[string, bool]
	last      *state.Value[string, int64]
	events    *state.List[windowKey, []byte]
	buffers   *state.Map[string, int64, []byte]
	deadlines *state.Timers[windowKey]
}

func (s *typedJobs) declareJobs(store *cairn.Store) error {
	var errs [6]error
	windows := state.Namespaced(codec.String, codec.Int64)
	s.store = store
	s.profiles, errs[0] = state.NewValue(store, "profile", codec.String, codec.Struct[workload.Profile]())
	s.seen, errs[1] = state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: workload.SeenFor})
	s.last, errs[2] = state.NewValue(store, "last", codec.String, codec.Int64)
	s.events, errs[3] = state.NewList(store, "events", windows, codec.Bytes)
	s.buffers, errs[4] = state.NewMap(store, "buffer", codec.String, codec.Int64, codec.Bytes)
	s.deadlines, errs[5] = state.NewEventTimers(store, "deadlines", windows)
	return errors.Join(errs[:]...)
}

func firstByte(event []byte) int64 { return int64(int8(event[0])) }

func (s *typedJobs) BeginRecord(at int64) { state.SetRecordTime(s.store, at) }

func (s *typedJobs) Profile(key string) (workload.Profile, bool, error) { return s.profiles.Get(key) }
func (s *typedJobs) SetProfile(key string, p workload.Profile) error    { return s.profiles.Set(key, p) }

func (s *typedJobs) Seen(key string) (bool, error) {
	seen, _, err := s.seen.Get(key)
	return seen, err
}

func (s *typedJobs) SetSeen(key string) error             { return s.seen.Set(key, true) }
func (s *typedJobs) Last(key string) (int64, bool, error) { return s.last.Get(key) }
func (s *typedJobs) SetLast(key string, at int64) error   { return s.last.Set(key, at) }
func (s *typedJobs) ClearLast(key string) error           { return s.last.Clear(key) }

func (s *typedJobs) AppendEvent(key string, window int64, event []byte) error {
	return s.events.Append(state.In(key, window), event)
}

func (s *typedJobs) TakeEvents(key string, window int64) (sum int64, _ error) {
	for event, err := range s.events.All(state.In(key, window)) {
		if err != nil {
			return 0, err
		}
		sum += firstByte(event)
	}
	return sum, s.events.Clear(state.In(key, window))
}

func (s *typedJobs) Buffer(key string, at int64, event []byte) error {
	return s.buffers.Put(key, at, event)
}

func (s *typedJobs) Unbuffer(key string, at int64) error { return s.buffers.Delete(key, at) }

func (s *typedJobs) SumBuffer(key string) (sum int64, _ error) {
	for entry, err := range s.buffers.All(key) {
		if err != nil {
			return 0, err
		}
		sum += firstByte(entry.Value)
	}
	return sum, nil
}

func (s *typedJobs) TakeOldest(key string) (int64, error) {
	for oldest, err := range s.buffers.All(key) {
		if err != nil {
			return 0, err
		}
		return firstByte(oldest.Value), s.buffers.Delete(key, oldest.Key)
	}
	return 0, errMissing(key)
}

func (s *typedJobs) SetDeadline(t workload.Deadline) error {
	return s.deadlines.Set(state.In(t.Key, t.Window), t.At)
}

func (s *typedJobs) DeleteDeadline(t workload.Deadline) error {
	return s.deadlines.Delete(state.In(t.Key, t.Window), t.At)
}

func (s *typedJobs) FireDeadlines(to int64, fire func(workload.Deadline) error) error {
	return s.deadlines.Advance(to, func(key windowKey, at int64) error {
		return fire(workload.Deadline{Key: key.Key, Window: key.Namespace, At: at})
	})
}

// each calls use for every item, until one fails.
func each[T any](items iter.Seq2[T, error], use func(T) error) error {
	for item, err := range items {
		if err == nil {
			err = use(item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *typedJobs) addTo(d *workload.Digest) error {
	return errors.Join(
		each(s.profiles.All(), func(e state.Entry[string, workload.Profile]) error {
			d.AddProfile(e.Key, e.Value)
			return nil
		}),
		each(s.seen.Keys(), func(key string) error {
			d.AddNumber(key, 0)
			return nil
		}),
		each(s.last.All(), func(e state.Entry[string, int64]) error {
			d.AddNumber(e.Key, e.Value)
			return nil
		}),
		each(s.events.Keys(), func(key windowKey) error {
			events, err := s.events.Get(key)
			for i, event := range events {
				d.AddEvent(key.Key, key.Namespace, int64(i), event)
			}
			return err
		}),
		each(s.buffers.Keys(), func(key string) error {
			return each(s.buffers.All(key), func(e state.Entry[int64, []byte]) error {
				d.AddEvent(key, 0, e.Key, e.Value)
				return nil
			})
		}),
		s.FireDeadlines(state.EndOfInput, func(t workload.Deadline) error {
			d.AddDeadline(t)
			return nil
		}),
	)
}
