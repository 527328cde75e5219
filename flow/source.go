package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/state"
)

// Source is an input that can be read again from a position.
type Source[T any] struct {
	// Read emits the records of one partition in order, each with the position that follows it.
	// from is such a position out of a checkpoint, or 0 at first. Read has a goroutine of its own,
	// and may block. It returns nil at the end of the partition, and should return when ctx ends or
	// emit fails. An emitted record belongs to the job.
	Read func(ctx context.Context, partition int, from int64, emit func(record T, next int64) error) error
	// Partitions is 1 by default. It may rise between runs.
	Partitions int

	// Time returns a record's event time in Unix milliseconds. The default is the time at which it is read.
	// A time over a day ahead of the job's clock is taken for a mistake, and does not move the watermark.
	Time func(record T) int64
	// Disorder is how far a record may lag behind the latest of its partition, and not be late.
	Disorder time.Duration
	// Idle is how long a partition may be silent before event time goes on without it. The default is for ever.
	Idle time.Duration
}

// Slice returns a source of the given records. timeOf is its Time.
func Slice[T any](records []T, timeOf func(T) int64) Source[T] {
	return Source[T]{Time: timeOf, Read: func(_ context.Context, _ int, from int64, emit func(T, int64) error) (err error) {
		if from > int64(len(records)) {
			return fmt.Errorf("there are %d records, but the state is past %d: it was made from another input", len(records), from)
		}
		for i := from; i < int64(len(records)) && err == nil; i++ {
			err = emit(records[i], i+1)
		}
		return err
	}}
}

// Read adds a source to a job, and returns its records. The name finds its positions, so it must not change.
func Read[T any](job *Job, name string, source Source[T]) *Stream[T] {
	job.claim("source", name)
	if source.Read == nil || source.Partitions < 0 || source.Disorder < 0 || source.Idle < 0 {
		job.refuse(fmt.Errorf("source %q needs a Read function, and no negative setting", name))
	}
	job.reader.job = job
	out := &Stream[T]{operator: &job.reader}
	job.sources = append(job.sources, func(r *reader) error {
		emit, err := out.open(r.task)
		if err != nil {
			return err
		}
		list, err := state.NewSplitList(r.store, positionsPrefix+name, progressCodec) // duty 4
		if err != nil {
			return err
		}
		stored, err := list.Get()
		count := cmp.Or(source.Partitions, 1)
		if err == nil && len(stored) > count {
			err = fmt.Errorf("source %q has %d partitions, but its state has %d", name, count, len(stored))
		}
		for len(stored) < count {
			stored = append(stored, progress{watermark: math.MinInt64})
		}
		for i := range count {
			f := &feed[T]{source: source, emit: emit, room: mailbox.NewSignal()}
			f.partition = &partition{
				progress: &stored[i], feed: f, name: fmt.Sprintf("source %q", name), index: i, order: len(r.partitions),
				timed: source.Time != nil, disorder: source.Disorder.Milliseconds(), idle: cmp.Or(source.Idle, never), heard: time.Now(),
			}
			if count > 1 {
				f.name += fmt.Sprintf(", partition %d", i)
			}
			r.partitions = append(r.partitions, f.partition)
		}
		r.savers = append(r.savers, func() error { return list.Set(stored) })
		return err
	})
	return out
}

// positionsPrefix and its name make the name of a source's state.
const positionsPrefix = "positions/"

// progress is how far the reader has taken a partition.
type progress struct{ position, watermark int64 }

var progressCodec = func() codec.Codec[progress] {
	pair := codec.PairOf(codec.Int64, codec.Int64)
	return codec.New("cairn.flow.progress",
		func(dst []byte, p progress) ([]byte, error) {
			return pair.Append(dst, codec.Pair[int64, int64]{First: p.position, Second: p.watermark})
		},
		func(data []byte) (progress, error) {
			p, err := pair.Decode(data)
			return progress{p.First, p.Second}, err
		})
}()

// partition is the reader's view of a feed of any type.
type partition struct {
	*progress
	feed interface {
		// pump reads ahead, on a goroutine of its own.
		pump(run *Run)
		// peek returns the time of the next record if there is one, or errEnded.
		peek() (at int64, ready bool, err error)
		// take hands that record to the source's stream.
		take(at int64) error
	}
	name string
	// index is its place in its source, and order that in the job.
	index, order int
	timed        bool
	disorder     int64
	idle         time.Duration
	// heard is when it last had records.
	heard time.Time
}

var errEnded = errors.New("the partition has ended")

type entry[T any] struct {
	record   T
	at, next int64
}

// feed carries a partition's records from its pump to the reader, in two buffers that change places.
type feed[T any] struct {
	*partition
	source Source[T]
	emit   func(T) error

	// The reader has front, and has taken the first few of it.
	front []entry[T]
	taken int
	room  mailbox.Signal

	mu   sync.Mutex
	back []entry[T]
	// end is why the pump has returned. It comes after the records.
	end error
}

func (f *feed[T]) pump(run *Run) {
	var err error
	defer func() {
		f.mu.Lock()
		f.end = cmp.Or(panicked(recover()), err, run.ctx.Err(), errEnded) // a Read that was told to return has not ended
		f.mu.Unlock()
		run.wake.Raise()
	}()
	err = f.source.Read(run.ctx, f.index, f.position, func(record T, next int64) error {
		e := entry[T]{record: record, next: next}
		if f.timed {
			e.at = f.source.Time(record)
		}
		f.mu.Lock()
		f.back = append(f.back, e)
		waiting := len(f.back)
		f.mu.Unlock()
		if waiting == 1 {
			run.wake.Raise()
		} else if waiting >= roundRecords {
			select {
			case <-f.room:
			case <-run.ctx.Done():
			}
		}
		return run.ctx.Err()
	})
}

func (f *feed[T]) peek() (at int64, ready bool, err error) {
	if f.taken == len(f.front) {
		clear(f.front)
		f.mu.Lock()
		f.front, f.back, f.taken, err = f.back, f.front[:0], 0, f.end
		f.mu.Unlock()
		if len(f.front) == 0 {
			return 0, false, err
		}
		if f.heard = time.Now(); len(f.front) >= roundRecords {
			f.room.Raise()
		}
	}
	return f.front[f.taken].at, true, nil
}

func (f *feed[T]) take(at int64) (err error) {
	e := &f.front[f.taken]
	defer func() {
		if value := recover(); value != nil || err != nil {
			err = blame(e.record, at, cmp.Or(panicked(value), err))
		}
	}()
	f.position = e.next
	f.taken++
	return f.emit(e.record)
}
