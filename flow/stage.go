package flow

import (
	"errors"
	"fmt"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
)

// Stage is one task's share of a keyed step. The windows of package window are stages.
// One goroutine calls it, and any error ends the run. Times are Unix milliseconds.
type Stage[K, T any] interface {
	// Add takes a record. Whatever it emits has the record's time.
	Add(key K, at int64, record T) error
	// Advance says that only late records will be at or before the watermark, which is
	// state.EndOfInput at the end. It is to advance the stage's event timers, and return their
	// error: that is how a long burst pauses for a checkpoint, to go on in a later call.
	// Whatever a timer emits has the timer's time, and is never late in the next stage.
	Advance(watermark int64) error
}

// JoinStage is a [Stage] with two inputs. The joins of package window are such stages.
type JoinStage[K, L, R any] interface {
	AddLeft(key K, at int64, record L) error
	AddRight(key K, at int64, record R) error
	Advance(watermark int64) error
}

// Ticker is for a stage that has processing-time timers to implement as well.
type Ticker interface {
	// Tick is to advance those timers to now, and return their error. It is called when one is due, and at other times.
	Tick(now int64) error
}

// StageFunc is a [Stage] that has no timers.
type StageFunc[K, T any] func(key K, at int64, record T) error

// Add calls f.
func (f StageFunc[K, T]) Add(key K, at int64, record T) error { return f(key, at, record) }

// Advance does nothing.
func (f StageFunc[K, T]) Advance(int64) error { return nil }

// Keyed is a stream whose records each have a key.
type Keyed[K, T any] struct {
	stream *Stream[T]
	keys   codec.Codec[K]
	key    func(T) K
}

// KeyBy gives each record a key, which decides its task. keys must be the codec that the stage's states have.
func KeyBy[K, T any](in *Stream[T], keys codec.Codec[K], key func(T) K) Keyed[K, T] {
	return Keyed[K, T]{in, keys, key}
}

// Process adds a keyed stage, and returns what it emits. The name finds the stage's state,
// so it must not change. open is called once for each task, to declare states on its store.
// The stage may call emit only from its own methods.
func Process[K, In, Out any](in Keyed[K, In], name string, open func(store *cairn.Store, emit func(Out) error) (Stage[K, In], error)) *Stream[Out] {
	x := &exchange[K, In]{name: name}
	out := addStage(in.stream.operator.job, x, func(store *cairn.Store, emit func(Out) error) (advancer, func(K, int64, In) error, error) {
		stage, err := open(store, emit)
		if stage == nil {
			return nil, nil, err
		}
		return stage, stage.Add, err
	})
	connect(in, x, func(record In) In { return record })
	return out
}

// Join is [Process] for a stage with two inputs, whose keys have the same codec.
func Join[K, L, R, Out any](left Keyed[K, L], right Keyed[K, R], name string, open func(store *cairn.Store, emit func(Out) error) (JoinStage[K, L, R], error)) *Stream[Out] {
	job := left.stream.operator.job
	if other := right.stream.operator.job; other != job {
		job.refuse(fmt.Errorf("stage %q joins streams of two jobs", name))
		other.refuse(job.err)
	} else if left.keys != nil && right.keys != nil && left.keys.Name() != right.keys.Name() {
		job.refuse(fmt.Errorf("stage %q joins keys of two codecs, %q and %q", name, left.keys.Name(), right.keys.Name()))
	}
	x := &exchange[K, either[L, R]]{name: name}
	out := addStage(job, x, func(store *cairn.Store, emit func(Out) error) (advancer, func(K, int64, either[L, R]) error, error) {
		stage, err := open(store, emit)
		return stage, func(key K, at int64, record either[L, R]) error {
			if record.isRight {
				return stage.AddRight(key, at, record.right)
			}
			return stage.AddLeft(key, at, record.left)
		}, err
	})
	connect(left, x, func(record L) either[L, R] { return either[L, R]{left: record} })
	connect(right, x, func(record R) either[L, R] { return either[L, R]{right: record, isRight: true} })
	return out
}

// either is a record of a join.
type either[L, R any] struct {
	left    L
	right   R
	isRight bool
}

func (e either[L, R]) record() any {
	if e.isRight {
		return e.right
	}
	return e.left
}

// advancer is what stages of one input and of two have in common.
type advancer interface{ Advance(watermark int64) error }

func addStage[K, In, Out any](job *Job, x *exchange[K, In], open func(*cairn.Store, func(Out) error) (advancer, func(K, int64, In) error, error)) *Stream[Out] {
	job.claim("stage", x.name)
	out := &Stream[Out]{operator: &operator{job: job, name: x.name}}
	out.operator.open = func(t *task) (func() error, error) {
		w := &worker[K, In]{task: t, senders: x.senders, inboxes: x.openInboxes()}
		emit, err := out.open(t)
		if err != nil {
			return nil, err
		}
		w.stage, w.add, err = open(t.store, func(record Out) error {
			if err := w.stampOutput(); err != nil {
				return err
			}
			return emit(record)
		})
		if err == nil && w.stage == nil {
			err = errors.New("its open function returned no stage")
		}
		return w.work, err
	}
	job.stages = append(job.stages, out.operator)
	return out
}

// RecordError is the failure of a function or a stage, with the record that it was given.
type RecordError struct {
	// Record is of the type of the stream that it came from, and At is its event time.
	Record any
	At     int64
	Err    error
}

func (e *RecordError) Error() string {
	return fmt.Sprintf("%v (record %.200q)", e.Err, fmt.Sprintf("%+v", e.Record))
}

func (e *RecordError) Unwrap() error { return e.Err }

func blame(record any, at int64, err error) error {
	if side, ok := record.(interface{ record() any }); ok {
		record = side.record()
	}
	return &RecordError{Record: record, At: at, Err: err}
}
