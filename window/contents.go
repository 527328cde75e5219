package window

import (
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// contents holds the records of windows that share none. A number names each window of a key.
type contents[K, V, Out any] interface {
	// Add reports whether the window is known to have had records before.
	Add(window state.Scoped[K, int64], record V) (existed bool, err error)
	Read(window state.Scoped[K, int64]) (result Out, found bool, err error)
	Absorb(into state.Scoped[K, int64], others []state.Scoped[K, int64]) error
	Clear(window state.Scoped[K, int64]) error
}

// fold is an aggregator and a reduce function in one form. merge may be nil.
type fold[V, Acc, Out any] struct {
	accumulators codec.Codec[Acc]
	add          func(acc Acc, found bool, record V) Acc
	merge        func(a, b Acc) Acc
	result       func(Acc) Out
}

// folded keeps an accumulator for each window.
type folded[K, V, Acc, Out any] struct {
	*state.Value[state.Scoped[K, int64], Acc]
	fold fold[V, Acc, Out]
}

func (f *folded[K, V, Acc, Out]) Add(window state.Scoped[K, int64], record V) (bool, error) {
	acc, found, err := f.Get(window)
	if err != nil {
		return false, err
	}
	return found, f.Set(window, f.fold.add(acc, found, record))
}

func (f *folded[K, V, Acc, Out]) Read(window state.Scoped[K, int64]) (result Out, found bool, err error) {
	acc, found, err := f.Get(window)
	if found {
		result = f.fold.result(acc)
	}
	return result, found, err
}

func (f *folded[K, V, Acc, Out]) Absorb(into state.Scoped[K, int64], others []state.Scoped[K, int64]) error {
	return f.Merge(f.fold.merge, into, others...)
}

// collected keeps a list for each window.
type collected[K, V any] struct {
	*state.List[state.Scoped[K, int64], V]
}

func (c collected[K, V]) Add(window state.Scoped[K, int64], record V) (bool, error) {
	return false, c.Append(window, record)
}

func (c collected[K, V]) Read(window state.Scoped[K, int64]) ([]V, bool, error) {
	records, err := c.Get(window)
	return records, len(records) > 0, err
}

func (c collected[K, V]) Absorb(into state.Scoped[K, int64], others []state.Scoped[K, int64]) error {
	return c.Merge(into, others...)
}
