package window

import (
	"cmp"
	"errors"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// Result is what one window of one key came to. A window with no records has none.
type Result[K, V any] struct {
	Key K
	Span
	Value V
	// Replaces is empty unless this updates earlier results, which takes allowed
	// lateness. Then it has their spans: this very one, or those of the sessions
	// that a late record has extended or joined.
	Replaces []Span
}

// Windows groups each key's records, of type V, into windows. A window gives its
// result when the watermark reaches its last millisecond, and closes once the allowed lateness
// has passed too. Its [Shape] cannot change under one name.
//
// A record is late if one of its windows has closed. While some are open, overlapping windows that
// share their records keep the others open too, until Advance has come to them. With sessions, it is late if it
// lies at or before the watermark less the lateness, unless it falls in an open session.
type Windows[K, V any] struct {
	operator[K]
	assigner assigner[K, V]
	late     func(Late[K, V]) error
}

// assigner keeps the windows of one kind of shape.
type assigner[K, V any] interface {
	// Add reports whether the record is in any window, and whether it is in all that it belongs in.
	Add(key K, at int64, record V, now int64) (kept, inTime bool, err error)
	Fire(timer state.Scoped[K, int64], at int64) error
}

// Aggregate declares [Windows] that fold their records into an accumulator, in no fixed
// order. Sessions need the aggregator's Merge. With it, a record costs sliding windows
// one update however many of them overlap; without it, one for each.
func Aggregate[K, V, Acc, Out any](store state.Handle, name string, keys codec.Codec[K], shape Shape,
	accumulators codec.Codec[Acc], aggregator state.Aggregator[V, Acc, Out],
	emit func(Result[K, Out]) error, late func(Late[K, V]) error,
) (*Windows[K, V], error) {
	var problem error
	if aggregator.Add == nil || aggregator.Result == nil || aggregator.Merge == nil && shape.gap != 0 {
		problem = errors.New("its aggregator needs Add and Result, and for sessions Merge")
	}
	add := func(acc Acc, found bool, record V) Acc {
		if !found && aggregator.New != nil {
			acc = aggregator.New()
		}
		return aggregator.Add(acc, record)
	}
	f := fold[V, Acc, Out]{accumulators, add, aggregator.Merge, aggregator.Result}
	return foldInto(store, name, keys, shape, f, emit, late, problem)
}

// Reduce declares [Windows] that reduce their records to one, in no fixed order.
func Reduce[K, V any](store state.Handle, name string, keys codec.Codec[K], shape Shape,
	records codec.Codec[V], reduce func(a, b V) V, emit func(Result[K, V]) error, late func(Late[K, V]) error,
) (*Windows[K, V], error) {
	var problem error
	if reduce == nil {
		problem = errors.New("its reduce function is nil")
	}
	add := func(reduced V, found bool, record V) V {
		if !found {
			return record
		}
		return reduce(reduced, record)
	}
	f := fold[V, V, V]{records, add, reduce, func(reduced V) V { return reduced }}
	return foldInto(store, name, keys, shape, f, emit, late, problem)
}

func foldInto[K, V, Acc, Out any](store state.Handle, name string, keys codec.Codec[K], shape Shape, f fold[V, Acc, Out],
	emit func(Result[K, Out]) error, late func(Late[K, V]) error, problem error,
) (*Windows[K, V], error) {
	if shape.overlaps() && f.merge != nil {
		return declare(store, name, keys, shape, "merged", late, emit, problem, func(o *operator[K]) (assigner[K, V], error) {
			panes, err := newFoldedPanes(o, keys, shape.grid(), f)
			return &sliding[K, V, Out]{o, shape.grid(), panes, emit}, err
		})
	}
	return declare(store, name, keys, shape, "aggregated", late, emit, problem, func(o *operator[K]) (assigner[K, V], error) {
		accumulators, err := state.NewValue(store, o.part("contents"), state.Namespaced(keys, codec.Int64), f.accumulators)
		if err != nil {
			return nil, err
		}
		return separately(o, keys, shape, &folded[K, V, Acc, Out]{accumulators, f}, emit)
	})
}

// Collect declares [Windows] whose result is all their records, in no fixed order.
// Each record is stored once, however many windows overlap.
func Collect[K, V any](store state.Handle, name string, keys codec.Codec[K], shape Shape,
	records codec.Codec[V], emit func(Result[K, []V]) error, late func(Late[K, V]) error,
) (*Windows[K, V], error) {
	return declare(store, name, keys, shape, "collected", late, emit, nil, func(o *operator[K]) (assigner[K, V], error) {
		if shape.overlaps() {
			buffer, err := newBuffer(o, "records", keys, records)
			return &sliding[K, V, []V]{o, shape.grid(), buffer, emit}, err
		}
		lists, err := state.NewList(store, o.part("contents"), state.Namespaced(keys, codec.Int64), records)
		if err != nil {
			return nil, err
		}
		return separately(o, keys, shape, collected[K, V]{lists}, emit)
	})
}

// separately returns the assigner for windows that each have contents of their own.
func separately[K, V, Out any](o *operator[K], keys codec.Codec[K], shape Shape, c contents[K, V, Out], emit func(Result[K, Out]) error) (assigner[K, V], error) {
	if shape.gap == 0 {
		return &fixed[K, V, Out]{o, shape.grid(), c, emit}, nil
	}
	open, err := state.NewMap(o.store, o.part("sessions"), keys, codec.Int64, codec.Struct[session]())
	return &sessions[K, V, Out]{o, shape.gap.Milliseconds(), open, c, emit}, err
}

func declare[K, V, Out any](store state.Handle, name string, keys codec.Codec[K], shape Shape, how string,
	late func(Late[K, V]) error, emit func(Result[K, Out]) error, problem error, build func(*operator[K]) (assigner[K, V], error),
) (*Windows[K, V], error) {
	w := &Windows[K, V]{operator: newOperator[K](store, name, shape.lateness), late: late}
	if emit == nil || late == nil {
		problem = errNoCallback
	}
	err := cmp.Or(problem, shape.validate())
	if err == nil {
		err = w.declare(keys, how+" "+shape.String())
	}
	if err == nil {
		w.assigner, err = build(&w.operator)
	}
	if err != nil {
		return nil, w.fail(err)
	}
	w.fire = w.assigner.Fire
	return w, nil
}

// Add puts a record of the given time into its windows.
func (w *Windows[K, V]) Add(key K, at int64, record V) error {
	return w.apply(key, at, func(now int64) error {
		kept, inTime, err := w.assigner.Add(key, at, record, now)
		if inTime || err != nil {
			return err
		}
		return report(&w.operator, w.late, Late[K, V]{key, at, record, kept})
	})
}
