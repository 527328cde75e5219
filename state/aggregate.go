package state

import (
	"iter"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// Reducing holds, for each key, the values added so far reduced to one.
type Reducing[K, V any] struct {
	single[K, V]
	reduce func(a, b V) V
}

// NewReducing declares a [Reducing].
func NewReducing[K, V any](store Handle, name string, keys codec.Codec[K], values codec.Codec[V], reduce func(a, b V) V, options ...Option) (*Reducing[K, V], error) {
	if reduce == nil {
		return nil, named(name, errNoFunc)
	}
	r := &Reducing[K, V]{reduce: reduce}
	if err := r.declare(store, catalog.State{Name: name, Kind: catalog.Reducing}, keys, values, options); err != nil {
		return nil, err
	}
	return r, nil
}

// Add reduces value into that of key. The first value is taken as it is.
func (r *Reducing[K, V]) Add(key K, value V) error {
	old, found, err := r.read(key, rawstate.Peek)
	if err != nil {
		return err
	}
	if found {
		value = r.reduce(old, value)
	}
	return r.set(key, value)
}

// Merge reduces the values of the sources, in order, into that of target, and clears the sources.
func (r *Reducing[K, V]) Merge(target K, sources ...K) error {
	return r.mergeWith(r.reduce, target, sources)
}

// Aggregator folds inputs into an accumulator, from which a result is read.
// Its functions may change and return the accumulators that they are given.
type Aggregator[In, Acc, Out any] struct {
	// New returns an empty accumulator. If it is nil, the zero Acc is one.
	New func() Acc
	// Add folds in one input.
	Add func(Acc, In) Acc
	// Merge combines two accumulators. It may be nil if [Aggregating.Merge] is not used.
	Merge func(a, b Acc) Acc
	// Result reads an accumulator.
	Result func(Acc) Out
}

// Aggregating holds an accumulator for each key.
type Aggregating[K, In, Acc, Out any] struct {
	single[K, Acc]
	aggregator Aggregator[In, Acc, Out]
}

// NewAggregating declares an [Aggregating].
func NewAggregating[K, In, Acc, Out any](store Handle, name string, keys codec.Codec[K], accumulators codec.Codec[Acc],
	aggregator Aggregator[In, Acc, Out], options ...Option,
) (*Aggregating[K, In, Acc, Out], error) {
	if aggregator.Add == nil || aggregator.Result == nil {
		return nil, named(name, errNoFunc)
	}
	a := &Aggregating[K, In, Acc, Out]{aggregator: aggregator}
	if err := a.declare(store, catalog.State{Name: name, Kind: catalog.Aggregating}, keys, accumulators, options); err != nil {
		return nil, err
	}
	return a, nil
}

// Add folds input into the accumulator of key.
func (a *Aggregating[K, In, Acc, Out]) Add(key K, input In) error {
	accumulator, found, err := a.read(key, rawstate.Peek)
	if err != nil {
		return err
	}
	if !found && a.aggregator.New != nil {
		accumulator = a.aggregator.New()
	}
	return a.set(key, a.aggregator.Add(accumulator, input))
}

// Get returns the result for key, or the zero value and false if nothing was added to it.
func (a *Aggregating[K, In, Acc, Out]) Get(key K) (result Out, found bool, err error) {
	return a.result(a.read(key, rawstate.Use))
}

// Peek is Get, but never refreshes a TTL.
func (a *Aggregating[K, In, Acc, Out]) Peek(key K) (result Out, found bool, err error) {
	return a.result(a.read(key, rawstate.Peek))
}

// All yields each key of this task with its result, as Keys yields the keys.
func (a *Aggregating[K, In, Acc, Out]) All() iter.Seq2[Entry[K, Out], error] {
	return func(yield func(Entry[K, Out], error) bool) {
		for entry, err := range a.single.All() {
			result, _, err := a.result(entry.Value, err == nil, err)
			if !yield(Entry[K, Out]{entry.Key, result}, err) {
				return
			}
		}
	}
}

// Merge combines the accumulators of the sources, in order, into that of target, and clears the sources.
func (a *Aggregating[K, In, Acc, Out]) Merge(target K, sources ...K) error {
	return a.mergeWith(a.aggregator.Merge, target, sources)
}

func (a *Aggregating[K, In, Acc, Out]) result(accumulator Acc, found bool, err error) (result Out, _ bool, _ error) {
	if found {
		result = a.aggregator.Result(accumulator)
	}
	return result, found, err
}
