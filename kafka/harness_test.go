package kafka_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var eventually = kafkatest.Eventually

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tally counts a partition's records by topic.
type tally struct {
	*kafka.Partition
	counts *state.Value[string, int64]
	// output is set if the test attaches a sink.
	output io.Writer
}

func (s *tally) add(key string) error {
	count, _, err := s.counts.Get(key)
	return errors.Join(err, s.counts.Set(key, count+1))
}

// rig is a cluster, a location and a group. Change its options and handler before starting a worker.
type rig struct {
	*kafkatest.Cluster
	t          *testing.T
	partitions int32
	topics     []string
	storage    *faultstore.Store
	options    kafka.Options
	handler    kafka.Handler[*tally]
	// want is what has been produced: partition, then topic.
	want map[int32]map[string]int64

	opened, handled atomic.Int64
	// onRecord, if set, runs after each record is counted.
	onRecord func(context.Context, *tally, *kgo.Record) error
}

// newRig takes no checkpoints by time, so that a test decides what is durable.
func newRig(t *testing.T, topics int, partitions int32, cluster ...kfake.Opt) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{Cluster: kafkatest.New(t, cluster...), t: t, partitions: partitions, storage: faultstore.New(storage.NewMemory()), want: map[int32]map[string]int64{}}
	for range topics {
		r.topics = append(r.topics, r.Topic(partitions))
	}
	for partition := range partitions {
		r.want[partition] = map[string]int64{}
	}
	r.options = kafka.Options{
		Brokers: r.Brokers, Group: kafkatest.Name(), Topics: r.topics, OutputEvery: time.Hour,
		Client: []kgo.Opt{kgo.HeartbeatInterval(100 * time.Millisecond), kgo.MetadataMinAge(50 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond)},
		Store: cairn.Options{
			Storage: r.storage, Delegate: memory.New(), Checkpoints: cairn.CheckpointPolicy{Every: time.Hour},
			Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		},
	}
	r.handler = kafka.Handler[*tally]{
		Open: func(_ context.Context, p *kafka.Partition) (*tally, error) {
			r.opened.Inc()
			counts, err := state.NewValue(p.Store(), "counts", codec.String, codec.Int64)
			return &tally{Partition: p, counts: counts}, err
		},
		Record: func(ctx context.Context, s *tally, record *kgo.Record) error {
			r.handled.Inc()
			if err := s.add(record.Topic); err != nil || r.onRecord == nil {
				return err
			}
			return r.onRecord(ctx, s, record)
		},
	}
	return r
}

// produce adds n records to every partition of every topic. Their values count from 0.
func (r *rig) produce(n int) {
	r.t.Helper()
	var records []*kgo.Record
	for partition := range r.partitions {
		for _, topic := range r.topics {
			for range n {
				records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: strconv.AppendInt(nil, r.want[partition][topic], 10)})
				r.want[partition][topic]++
			}
		}
	}
	r.Produce(records...)
}

type worker struct {
	*kafka.Runner[*tally]
	t      *testing.T
	cancel context.CancelFunc
	// result waits for Run to return.
	result func() error
}

func (r *rig) start() *worker {
	r.t.Helper()
	runner, err := kafka.New(r.options, r.handler)
	check(r.t, err)
	ctx, cancel := context.WithTimeout(r.t.Context(), kafkatest.Patience)
	ended := make(chan error, 1)
	go func() { ended <- runner.Run(ctx) }()
	w := &worker{Runner: runner, t: r.t, cancel: cancel, result: sync.OnceValue(func() error { return <-ended })}
	r.t.Cleanup(func() { _ = w.result() })
	return w
}

func (w *worker) stop() {
	w.t.Helper()
	w.cancel()
	check(w.t, w.result())
}

// do waits until the worker has the partition.
func (w *worker) do(partition int32, function func(*tally) error) {
	w.t.Helper()
	var err error
	eventually(w.t, "the partition is assigned", func() bool {
		err = w.Do(w.t.Context(), partition, function)
		_, elsewhere := errors.AsType[*kafka.NotAssignedError](err)
		return !elsewhere
	})
	check(w.t, err)
}

func (w *worker) checkpoint(partition int32) (pending *cairn.Pending) {
	w.t.Helper()
	w.do(partition, func(s *tally) (err error) {
		pending, err = s.Store().Checkpoint(w.t.Context())
		return err
	})
	return pending
}

func (w *worker) mustCheckpoint(partition int32) {
	w.t.Helper()
	_, err := w.checkpoint(partition).Wait(w.t.Context())
	check(w.t, err)
}

// counts returns nil if the worker lacks the partition.
func (w *worker) counts(partition int32) (counts map[string]int64) {
	_ = w.Do(w.t.Context(), partition, func(s *tally) error {
		counts = map[string]int64{}
		for entry, err := range s.counts.All() {
			if err != nil {
				return err
			}
			counts[entry.Key] = entry.Value
		}
		return nil
	})
	return counts
}

// settle waits until the workers share the partitions evenly, and have counted all that was produced.
func (r *rig) settle(workers ...*worker) {
	r.t.Helper()
	eventually(r.t, "every record is counted once", func() bool {
		done := map[int32]bool{}
		for _, w := range workers {
			owned := w.Partitions()
			if len(owned) != int(r.partitions)/len(workers) {
				return false
			}
			for _, partition := range owned {
				if counts := w.counts(partition); counts != nil && maps.Equal(counts, r.want[partition]) {
					done[partition] = true
				}
			}
		}
		return len(done) == int(r.partitions)
	})
}

// gate holds back those who wait on it.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) wait(ctx context.Context) error {
	g.reach()
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
