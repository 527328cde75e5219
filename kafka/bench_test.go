package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// backlog is a topic to copy.
type backlog struct {
	*kafkatest.Cluster
	b       *testing.B
	topic   string
	records int64
}

const benchPartitions = 4

// BenchmarkTopicToTopic copies a backlog exactly once, in turn with franz-go's transactional loop, which keeps no
// state, and with the runner, which also counts each key on disk. Each is timed from its first record to its last commit.
func BenchmarkTopicToTopic(b *testing.B) {
	for _, c := range []struct{ records, keys, size int }{{1_000_000, 10_000, 100}, {1_000_000, 1_000_000, 100}, {150_000, 10_000, 1000}} {
		b.Run(fmt.Sprintf("keys=%d/bytes=%d", c.keys, c.size), func(b *testing.B) {
			// Whichever came first would pay for growing the heap.
			newBacklog(b, c.records, c.keys, c.size).copyPlainly()
			var plain, runner time.Duration
			for b.Loop() {
				plain += newBacklog(b, c.records, c.keys, c.size).copyPlainly()
				runner += newBacklog(b, c.records, c.keys, c.size).copyWithRunner()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*c.records)/plain.Seconds(), "franz-go-records/s")
			b.ReportMetric(float64(b.N*c.records)/runner.Seconds(), "runner-records/s")
			b.ReportMetric(plain.Seconds()/runner.Seconds(), "ratio")
		})
	}
}

// newBacklog makes values that are half random, and so compress about as text does.
func newBacklog(b *testing.B, records, keys, size int) *backlog {
	l := &backlog{Cluster: kafkatest.New(b), b: b, records: int64(records)}
	l.topic = l.Topic(benchPartitions)
	source := rand.NewChaCha8([32]byte{})
	client, random := l.NewClient(), rand.New(source)
	sent := kgo.AbortingFirstErrPromise(client)
	for range records {
		value := make([]byte, size)
		_, _ = source.Read(value[:size/2])
		client.Produce(b.Context(), &kgo.Record{Topic: l.topic, Key: fmt.Append(nil, "key-", random.IntN(keys)), Value: value}, sent.Promise())
	}
	check(b, sent.Err())
	return l
}

// finish checks the copy, and frees both topics.
func (l *backlog) finish(output string) {
	if got := int64(len(l.ReadAll(output))); got != l.records {
		l.b.Fatalf("%d of %d records were copied", got, l.records)
	}
	_, err := l.Admin.DeleteTopics(l.b.Context(), l.topic, output)
	check(l.b, err)
}

func (l *backlog) copyPlainly() time.Duration {
	ctx, output := l.b.Context(), l.Topic(benchPartitions)
	defer l.finish(output)
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(l.Brokers...), kgo.TransactionalID(kafkatest.Name()),
		kgo.ConsumerGroup(kafkatest.Name()), kgo.ConsumeTopics(l.topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	check(l.b, err)
	defer session.Close()
	var started time.Time
	for copied := int64(0); copied < l.records; {
		fetches := session.PollFetches(ctx)
		if copied == 0 {
			started = time.Now()
		}
		check(l.b, fetches.Err())
		check(l.b, session.Begin())
		var failure atomic.Error
		promise := func(_ *kgo.Record, err error) {
			if err != nil {
				failure.Store(err)
			}
		}
		fetches.EachRecord(func(record *kgo.Record) {
			session.Produce(ctx, &kgo.Record{Topic: output, Key: record.Key, Value: record.Value}, promise)
		})
		if committed, err := session.End(ctx, kgo.TryCommit); !committed || failure.Load() != nil {
			l.b.Fatal("a transaction failed:", err, failure.Load())
		}
		copied += int64(fetches.NumRecords())
	}
	return time.Since(started)
}

func (l *backlog) copyWithRunner() time.Duration {
	output := l.Topic(benchPartitions)
	defer l.finish(output)
	ctx, stop := context.WithCancel(l.b.Context())
	defer stop()
	var handled atomic.Int64
	started := sync.OnceValue(time.Now)
	runner, err := kafka.New(kafka.Options{
		Brokers: l.Brokers, Group: kafkatest.Name(), Topics: []string{l.topic},
		Store: cairn.Options{Location: l.b.TempDir(), WorkDir: l.b.TempDir(), Logger: slog.New(slog.DiscardHandler)},
	}, kafka.Handler[words]{
		Open: func(_ context.Context, p *kafka.Partition) (words, error) {
			counts, err := state.NewValue(p.Store(), "counts", codec.String, codec.Int64)
			return words{p, counts}, err
		},
		Record: func(_ context.Context, w words, record *kgo.Record) error {
			if started(); handled.Inc() == l.records {
				stop()
			}
			n, _, err := w.counts.Get(string(record.Key))
			if err == nil {
				err = w.counts.Set(string(record.Key), n+1)
			}
			if err != nil {
				return err
			}
			return w.partition.Emit(&kgo.Record{Topic: output, Key: record.Key, Value: record.Value})
		},
	})
	check(l.b, err)
	check(l.b, runner.Run(ctx))
	return time.Since(started())
}

// BenchmarkOutputLatency sends a record every 20 ms through a runner with default options and
// its state on S3, and times each until a reader of committed records has its result.
func BenchmarkOutputLatency(b *testing.B) {
	cluster := kafkatest.New(b)
	input, output := cluster.Topic(1), cluster.Topic(1)
	runner, err := kafka.New(kafka.Options{
		Brokers: cluster.Brokers, Group: kafkatest.Name(), Topics: []string{input}, RekeyTo: output,
		Store: cairn.Options{Storage: s3test.New(b).Store(), WorkDir: b.TempDir(), Logger: slog.New(slog.DiscardHandler)},
	}, kafka.Handler[*kafka.Partition]{
		Open:   func(_ context.Context, p *kafka.Partition) (*kafka.Partition, error) { return p, nil },
		Record: func(_ context.Context, p *kafka.Partition, record *kgo.Record) error { return p.Rekey(nil, record) },
	})
	check(b, err)
	ctx, stop := context.WithCancel(b.Context())
	var running errgroup.Group
	running.Go(func() error { return runner.Run(ctx) })
	kafkatest.Eventually(b, "the partition is open", func() bool { return runner.Do(ctx, 0, func(*kafka.Partition) error { return nil }) == nil })
	running.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			cluster.Client.Produce(ctx, &kgo.Record{Topic: input}, nil)
		}
		return nil
	})
	reader := cluster.NewClient(kgo.ConsumeTopics(output), readCommitted)
	var latencies []time.Duration
	for b.Loop() {
		reader.PollFetches(ctx).EachRecord(func(record *kgo.Record) { latencies = append(latencies, time.Since(record.Timestamp)) })
	}
	stop()
	check(b, running.Wait())
	slices.Sort(latencies)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(latencies[len(latencies)/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(slices.Max(latencies).Milliseconds()), "max-ms")
}
