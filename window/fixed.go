package window

import "github.com/cairn-state/cairn/state"

// fixed keeps tumbling windows, and sliding ones that cannot share their contents.
// A window has one timer, which carries its end: first for its result, then to close it.
type fixed[K, V, Out any] struct {
	operator *operator[K]
	grid
	contents contents[K, V, Out]
	emit     func(Result[K, Out]) error
}

func (f *fixed[K, V, Out]) Add(key K, at int64, record V, now int64) (kept, inTime bool, err error) {
	horizon, first := now-f.operator.lateness, f.endAfter(at)
	if first <= horizon {
		if at+f.size <= horizon {
			return false, false, nil
		}
		first = f.endAfter(horizon)
	} else {
		inTime = true
	}
	if first <= now {
		now, err = f.operator.unfired(key)
	}
	for end := first; err == nil && end <= at+f.size; end += f.step {
		if kept = true; end > now {
			err = f.addEarly(state.In(key, end), record)
		} else {
			err = f.update(state.In(key, end), record)
		}
	}
	return kept, inTime, err
}

func (f *fixed[K, V, Out]) addEarly(window state.Scoped[K, int64], record V) error {
	if existed, err := f.contents.Add(window, record); existed || err != nil {
		return err
	}
	return f.operator.timers.Set(window, window.Namespace-1)
}

// update adds to a window whose end has passed.
func (f *fixed[K, V, Out]) update(window state.Scoped[K, int64], record V) error {
	if owed, err := f.operator.timers.Has(window, window.Namespace-1); err != nil {
		return err
	} else if owed { // firing was interrupted before its result
		return f.addEarly(window, record)
	}
	var replaces []Span
	if _, found, err := f.contents.Read(window); err != nil {
		return err
	} else if found {
		replaces = []Span{f.span(window.Namespace)}
	}
	if _, err := f.contents.Add(window, record); err != nil {
		return err
	}
	return f.give(window, replaces)
}

func (f *fixed[K, V, Out]) Fire(window state.Scoped[K, int64], at int64) error {
	if at >= window.Namespace {
		return f.contents.Clear(window)
	}
	return f.give(window, nil)
}

// give emits a window's result, and sees to it that the window closes.
func (f *fixed[K, V, Out]) give(window state.Scoped[K, int64], replaces []Span) error {
	value, _, err := f.contents.Read(window)
	if err == nil {
		err = f.emit(Result[K, Out]{window.Key, f.span(window.Namespace), value, replaces})
	}
	switch {
	case err != nil:
		return err
	case f.operator.lateness == 0:
		return f.contents.Clear(window)
	default:
		return f.operator.timers.Set(window, window.Namespace-1+f.operator.lateness)
	}
}
