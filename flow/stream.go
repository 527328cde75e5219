package flow

import (
	"errors"
	"io"
	"sync"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
)

// Stream is the records that a source or a stage puts out. It may feed any number of
// stages and sinks. They share each record, so none may change what it points to.
//
// A function given to a stream is called by several tasks at once.
type Stream[T any] struct {
	// operator makes the records, and its tasks do the steps.
	operator *operator
	steps    []step[T]
}

// step is opened once for each task, and gives the function that takes the task's records.
type step[T any] func(*task) (func(T) error, error)

// open returns the function that hands a record to every step.
func (s *Stream[T]) open(t *task) (func(T) error, error) {
	takers := make([]func(T) error, len(s.steps))
	for i, open := range s.steps {
		var err error
		if takers[i], err = open(t); err != nil {
			return nil, err
		}
	}
	if len(takers) == 1 {
		return takers[0], nil
	}
	return func(record T) error {
		for _, take := range takers {
			if err := take(record); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// FlatMap returns the stream of whatever convert emits. Each result has its record's time.
func FlatMap[In, Out any](in *Stream[In], convert func(record In, emit func(Out) error) error) *Stream[Out] {
	out := &Stream[Out]{operator: in.operator}
	in.steps = append(in.steps, func(t *task) (func(In) error, error) {
		emit, err := out.open(t)
		return func(record In) error { return convert(record, emit) }, err
	})
	return out
}

// Map returns the stream of converted records.
func Map[In, Out any](in *Stream[In], convert func(In) Out) *Stream[Out] {
	return FlatMap(in, func(record In, emit func(Out) error) error { return emit(convert(record)) })
}

// Filter returns the stream of the records to keep. The others still move event time on.
func (s *Stream[T]) Filter(keep func(T) bool) *Stream[T] {
	return FlatMap(s, func(record T, emit func(T) error) error {
		if !keep(record) {
			return nil
		}
		return emit(record)
	})
}

// Each calls use with each record as soon as it is made, one call at a time.
// That suits tests and logs: after a crash, records since the last checkpoint come again.
func (s *Stream[T]) Each(use func(T) error) {
	var mu sync.Mutex
	s.steps = append(s.steps, func(*task) (func(T) error, error) {
		return func(record T) error {
			mu.Lock()
			defer mu.Unlock()
			return use(record)
		}, nil
	})
}

// ToSink commits each record to a target exactly once, when a checkpoint includes it.
func (s *Stream[T]) ToSink(config sink.Config[T]) {
	var writers sink.Local
	s.steps = append(s.steps, func(t *task) (func(T) error, error) {
		writer, err := sink.NewWriter(t.store, config)
		if err != nil {
			return nil, err
		}
		return writer.Add, t.serve(&writers, writer.Answer, func(store *cairn.Store) (*sink.Committer, error) {
			return sink.NewCommitter(store, config, writers.Ask)
		})
	})
}

// ToFiles writes each record to files exactly once; they appear when a checkpoint includes them.
// If one stage, or the sources, feed several file sinks, each needs its own config.Name.
func (s *Stream[T]) ToFiles(config filesink.Config, write func(w io.Writer, record T) error) {
	var writers sink.Local
	s.steps = append(s.steps, func(t *task) (func(T) error, error) {
		if write == nil {
			return nil, errors.New("a file sink needs a function that writes a record")
		}
		writer, err := filesink.NewWriter(t.store, config)
		if err != nil {
			return nil, err
		}
		return func(record T) error { return write(writer, record) }, t.serve(&writers, writer.Answer, func(store *cairn.Store) (*sink.Committer, error) {
			return filesink.NewCommitter(store, config, writers.Ask)
		})
	})
}

// serve lets a sink's committer reach this task's writer. The committer lives on the
// last task, which is opened last and closed first, so it never asks a writer that is not there.
func (t *task) serve(writers *sink.Local, answer func(sink.Request) (sink.Report, error), attach func(*cairn.Store) (*sink.Committer, error)) error {
	info := t.store.Info()
	if writers.Serve(info.Task.Index, answer); info.Task.Index < info.Parallelism-1 {
		return nil
	}
	committer, err := attach(t.store)
	if err == nil {
		t.run.committers = append(t.run.committers, committer)
	}
	return err
}
