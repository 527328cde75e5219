package window

import (
	"cmp"
	"slices"

	"github.com/cairn-state/cairn/state"
)

// session is stored under its start.
type session struct {
	End int64
	// ID names its contents, so that they stay in place as it grows. It is the time of one of its records.
	ID int64
	// Due is the time of its one timer, which carries its start.
	Due int64
	// Given has the spans of the results that its next one replaces.
	Given []Span
}

// sessions keeps windows that grow and join as records come.
type sessions[K, V, Out any] struct {
	operator *operator[K]
	gap      int64
	open     *state.Map[K, int64, session]
	contents contents[K, V, Out]
	emit     func(Result[K, Out]) error
}

func (s *sessions[K, V, Out]) Add(key K, at int64, record V, now int64) (kept, inTime bool, err error) {
	touched, err := s.touching(key, Span{at, at + s.gap})
	if err != nil {
		return false, false, err
	}
	// Behind the horizon, the record may belong to a session that has closed and left no trace.
	if horizon := now - s.operator.lateness; at < horizon && (len(touched) == 0 || at < touched[0].Key) {
		return false, false, nil
	}
	start, joined := at, session{End: at + s.gap, ID: at}
	var absorbed []state.Scoped[K, int64]
	for i, old := range touched {
		start, joined.End = min(start, old.Key), max(joined.End, old.Value.End)
		joined.Given = append(joined.Given, old.Value.Given...)
		if i == 0 {
			joined.ID = old.Value.ID
		} else {
			absorbed = append(absorbed, state.In(key, old.Value.ID))
		}
	}
	if len(absorbed) > 0 {
		err = s.contents.Absorb(state.In(key, joined.ID), absorbed)
	}
	if err == nil {
		_, err = s.contents.Add(state.In(key, joined.ID), record)
	}
	for _, old := range touched {
		if err == nil {
			err = s.operator.timers.Delete(state.In(key, old.Key), old.Value.Due)
		}
		if err == nil && old.Key != start {
			err = s.open.Delete(key, old.Key)
		}
	}
	if err == nil && joined.End <= now {
		now, err = s.operator.unfired(key)
	}
	switch {
	case err != nil:
	case joined.End > now:
		err = s.keep(key, start, joined, joined.End-1)
	default:
		err = s.give(key, start, joined)
	}
	return true, true, err
}

// touching returns the open sessions that overlap a span, earliest first. There are at most two.
func (s *sessions[K, V, Out]) touching(key K, span Span) (touched []state.Entry[int64, session], _ error) {
	for entry, err := range s.open.Range(key, state.Below(span.End).Backward()) {
		if err != nil {
			return nil, err
		}
		if entry.Value.End > span.Start {
			touched = slices.Insert(touched, 0, entry)
		}
		if entry.Key <= span.Start {
			break
		}
	}
	return touched, nil
}

func (s *sessions[K, V, Out]) Fire(timer state.Scoped[K, int64], at int64) error {
	key, start := timer.Key, timer.Namespace
	ended, _, err := s.open.Get(key, start)
	switch {
	case err != nil:
		return err
	case at >= ended.End:
		return s.close(key, start, ended)
	default:
		return s.give(key, start, ended)
	}
}

// give sees to it that a session closes, and emits its result. That comes last, since it may add to the session.
func (s *sessions[K, V, Out]) give(key K, start int64, ended session) error {
	value, _, err := s.contents.Read(state.In(key, ended.ID))
	result := Result[K, Out]{key, Span{start, ended.End}, value, ended.Given}
	switch {
	case err != nil:
	case s.operator.lateness == 0:
		err = s.close(key, start, ended)
	default:
		ended.Given = []Span{result.Span}
		err = s.keep(key, start, ended, ended.End-1+s.operator.lateness)
	}
	if err != nil {
		return err
	}
	return s.emit(result)
}

func (s *sessions[K, V, Out]) keep(key K, start int64, kept session, due int64) error {
	kept.Due = due
	return cmp.Or(s.open.Put(key, start, kept), s.operator.timers.Set(state.In(key, start), due))
}

func (s *sessions[K, V, Out]) close(key K, start int64, ended session) error {
	return cmp.Or(s.contents.Clear(state.In(key, ended.ID)), s.open.Delete(key, start))
}
