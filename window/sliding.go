package window

import (
	"cmp"

	"github.com/cairn-state/cairn/state"
)

// panes holds a key's records once, by time, for all the windows that overlap there.
type panes[K, V, Out any] interface {
	// Add reports whether the record's pane is known to have had records before.
	// seen says that a read may have covered its time.
	Add(key K, at int64, record V, seen bool) (existed bool, err error)
	// Read also returns a time in one of the window's panes: the latest that it has come across.
	Read(key K, span Span) (result Out, latest int64, found bool, err error)
	// Holds reports whether there is a pane in a span that ends where the next window to be read does.
	Holds(key K, span Span) (bool, error)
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
		if now, err = s.reached(key); err != nil {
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

// reached returns the time up to which a key's windows have given their results. That is the key's
// present, unless firing was interrupted, or a change of key groups has left some of its timers behind.
func (s *sliding[K, V, Out]) reached(key K) (int64, error) {
	timers, timer := s.operator.timers, state.In(key, int64(0))
	now, err1 := s.operator.unfired(key)
	next, pending, err2 := timers.Next()
	if err := cmp.Or(err1, err2); !pending || next >= now || err != nil {
		return now, err
	}
	// The timers of older panes stop before any window that a record can still be in.
	oldest := now - 2*(s.size+s.operator.lateness+s.step)
	for end := s.endAfter(max(next, oldest)); end <= now; end += s.step {
		owed, err := timers.Has(timer, end-1)
		if owed {
			owed, err = s.panes.Holds(key, Span{oldest, end})
		}
		if owed || err != nil {
			return end - 1, err
		}
	}
	return now, nil
}

// update adds a record whose windows from first on are open, though some may have given a result.
func (s *sliding[K, V, Out]) update(key K, at int64, record V, first, now int64) error {
	var results []Result[K, Out]
	for end := first; end <= min(now, at+s.size); end += s.step {
		result := Result[K, Out]{Key: key, Span: s.span(end)}
		if _, _, found, err := s.panes.Read(key, result.Span); err != nil {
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

// give reports whether the next window is known to have records too.
func (s *sliding[K, V, Out]) give(result Result[K, Out]) (goesOn bool, err error) {
	value, latest, found, err := s.panes.Read(result.Key, result.Span)
	if !found || err != nil {
		return false, err
	}
	result.Value = value
	return latest >= result.Start+s.step, s.emit(result)
}

func (s *sliding[K, V, Out]) Fire(timer state.Scoped[K, int64], at int64) error {
	key, end := timer.Key, at+1
	goesOn, err := s.give(Result[K, Out]{Key: key, Span: s.span(end)})
	if err != nil {
		return err
	}
	if !goesOn || end/s.step%s.stepsPerTrim() == 0 {
		earliest, found, err := s.panes.Trim(key, s.endAfter(end-s.operator.lateness)-s.size)
		if !found || earliest >= end {
			return err
		}
	}
	return s.operator.timers.Set(timer, at+s.step)
}

// stepsPerTrim lets a long window drop its panes several at a time, for at most a 32nd more of them.
func (s *sliding[K, V, Out]) stepsPerTrim() int64 { return min(1+s.size/s.step/32, 16) }
