package window

import "github.com/cairn-state/cairn/state"

// panes holds a key's records once, by time, for all the windows that overlap there.
type panes[K, V, Out any] interface {
	// Add reports whether the record's pane is known to have had records before.
	// seen says that a read may have covered its time.
	Add(key K, at int64, record V, seen bool) (existed bool, err error)
	Read(key K, span Span) (result Out, found bool, err error)
	// Trim drops the panes before a time, and returns a time in the first that is left. It may pass over one that no read has covered.
	Trim(key K, before int64) (earliest int64, found bool, err error)
}

// sliding keeps overlapping windows over shared panes. A record sets the timer of the
// next window to end, and each timer sets the next for as long as the key has earlier panes.
type sliding[K, V, Out any] struct {
	operator *operator[K]
	grid
	panes panes[K, V, Out]
	emit  func(Result[K, Out]) error
}

func (s *sliding[K, V, Out]) Add(key K, at int64, record V, now int64) (kept, inTime bool, err error) {
	first := s.endAfter(at)
	if first <= now {
		if floorTo(at, s.step)+s.size <= now-s.operator.lateness {
			return false, false, nil
		}
		if now, err = s.reached(key, now); err != nil {
			return false, false, err
		}
	}
	if first > now {
		if existed, err := s.panes.Add(key, at, record, false); existed || err != nil {
			return true, true, err
		}
		return true, true, s.operator.timers.Set(state.In(key, int64(0)), first-1)
	}
	horizon := now - s.operator.lateness
	return true, first > horizon, s.update(key, at, record, max(first, s.endAfter(horizon)), now)
}

// reached returns the time up to which a key's windows have given their results.
// That is now, unless firing was interrupted before a timer of the key.
func (s *sliding[K, V, Out]) reached(key K, now int64) (int64, error) {
	next, pending, err := s.operator.timers.Next()
	if !pending || next >= now {
		return now, err
	}
	// A timer before this has no pane that is kept until a window of a record which still counts.
	oldest := now - 2*(s.size+s.operator.lateness+2*s.step)
	for end := s.endAfter(max(next, oldest)); err == nil && end <= now; end += s.step {
		if pending, err = s.operator.timers.Has(state.In(key, int64(0)), end-1); pending {
			return end - 1, err
		}
	}
	return now, err
}

// update adds a record whose windows from first on are open, though some may have given a result.
func (s *sliding[K, V, Out]) update(key K, at int64, record V, first, now int64) error {
	var results []Result[K, Out]
	for end := first; end <= min(now, at+s.size); end += s.step {
		result := Result[K, Out]{Key: key, Span: s.span(end)}
		if _, found, err := s.panes.Read(key, result.Span); err != nil {
			return err
		} else if found {
			result.Replaces = []Span{result.Span}
		}
		results = append(results, result)
	}
	if _, err := s.panes.Add(key, at, record, true); err != nil {
		return err
	}
	for _, result := range results {
		if _, err := s.give(result); err != nil {
			return err
		}
	}
	return s.operator.timers.Set(state.In(key, int64(0)), s.endAfter(now)-1)
}

func (s *sliding[K, V, Out]) give(result Result[K, Out]) (found bool, err error) {
	if result.Value, found, err = s.panes.Read(result.Key, result.Span); found {
		err = s.emit(result)
	}
	return found, err
}

func (s *sliding[K, V, Out]) Fire(timer state.Scoped[K, int64], at int64) error {
	key, end := timer.Key, at+1
	gave, err := s.give(Result[K, Out]{Key: key, Span: s.span(end)})
	if err != nil {
		return err
	}
	if !gave || end/s.step%s.stepsPerTrim() == 0 {
		earliest, found, err := s.panes.Trim(key, s.endAfter(end-s.operator.lateness)-s.size)
		if !found || earliest >= end {
			return err
		}
	}
	return s.operator.timers.Set(timer, at+s.step)
}

// stepsPerTrim lets a long window drop its panes several at a time, for at most a 32nd more of them.
func (s *sliding[K, V, Out]) stepsPerTrim() int64 { return min(1+s.size/s.step/32, 16) }
