package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
)

// echo makes the handler emit every record to a new topic.
func (r *rig) echo() string {
	output := r.Topic(1)
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
		record.Topic = output
		return s.Emit(record)
	}
	return output
}

// values returns those of a topic's committed records.
func (r *rig) values(topic string) (values []string) {
	r.t.Helper()
	for _, record := range r.ReadAll(topic) {
		values = append(values, string(record.Value))
	}
	return values
}

// wantEchoed wants the first n records of one partition, each once and in order, but for some.
func (r *rig) wantEchoed(output string, n int, but ...int) {
	r.t.Helper()
	var want []string
	for i := range n {
		if !slices.Contains(but, i) {
			want = append(want, fmt.Sprint(i))
		}
	}
	if got := r.values(output); !slices.Equal(got, want) {
		r.t.Fatalf("the output is %.20q, want %d records in order, but for %v", got, n, but)
	}
}

func TestAtLeastOnceCheckpointWaitsForAllThatWasEmittedBeforeIt(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.AtLeastOnce = true
	fake, output := r.Fake(), r.echo()
	r.produce(10)
	unacknowledged := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
	w := r.start()
	r.settle(w)

	// Nothing is emitted between the two, so the second waits only for what the first gave up on.
	w.checkpoint(0).Cancel()
	pending := w.checkpoint(0)
	tries := unacknowledged.Hits()
	eventually(t, "the records have been sent twice more", func() bool { return unacknowledged.Hits() >= tries+2 })
	select {
	case <-pending.Done():
		t.Fatal("the checkpoint ended before its records were acknowledged")
	default:
	}
	unacknowledged.Remove()
	_, err := pending.Wait(t.Context())
	check(t, err)
	if got := len(r.ReadAll(output)); got != 10 {
		t.Errorf("the output has %d records", got)
	}
}

func TestRefusedRecordEndsTheRunAndIsEmittedByTheNext(t *testing.T) {
	t.Parallel()
	for _, atLeastOnce := range []bool{false, true} {
		t.Run(fmt.Sprint("AtLeastOnce=", atLeastOnce), func(t *testing.T) {
			r := newRig(t, 1, 1)
			r.options.AtLeastOnce, r.options.OutputEvery = atLeastOnce, time.Millisecond
			fake, output := r.Fake(), r.echo()
			r.produce(10)
			refusal := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			if err := r.start().result(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
				t.Fatalf("Run = %v", err)
			}
			refusal.Remove()
			r.options.AtLeastOnce = true // which must first publish what the checkpoint holds
			r.runOnce()
			r.wantEchoed(output, 10)
		})
	}
}

func TestBacklogIsCutBySizeAndWaitsForASlowSink(t *testing.T) {
	const records, size = 80, 512 << 10
	r := newRig(t, 1, 1)
	var out *sink.Sink[[]byte]
	var committed atomic.Int64
	open, slow := r.handler.Open, newGate(t)
	r.handler.Open = func(ctx context.Context, p *kafka.Partition) (_ *tally, err error) {
		out, err = sink.Attach(ctx, p.Store(), sink.Config[[]byte]{Name: "out", Codec: codec.Bytes, Commit: func(ctx context.Context, c sink.Commit[[]byte]) error {
			err := slow.wait(ctx)
			committed.Add(int64(len(c.Results)))
			return err
		}})
		if err != nil {
			return nil, err
		}
		return open(ctx, p)
	}
	r.onRecord = func(context.Context, *tally, *kgo.Record) error { return out.Add(make([]byte, size)) }
	r.produce(records)
	w := r.start()
	<-slow.reached
	// Even cuts that come by other means must not let the output pile up.
	for range 4 {
		w.mustCheckpoint(0)
	}
	if got := r.handled.Load() * size; got > 17<<20 {
		t.Errorf("%d MiB of output wait for the sink", got>>20)
	}
	slow.open()
	r.settle(w)
	w.stop()
	if committed.Load() != records {
		t.Errorf("%d results were committed", committed.Load())
	}
}

func TestSinkOnEachPartitionCommitsExactlyOnceAcrossACrashAndARebalance(t *testing.T) {
	r := newRig(t, 1, 2)
	dir, err := storage.NewDir(t.TempDir())
	check(t, err)
	target, open, crash := faultstore.New(dir), r.handler.Open, errors.New("crash")
	r.handler.Open = func(ctx context.Context, p *kafka.Partition) (*tally, error) {
		s, err := open(ctx, p)
		if err == nil {
			s.output, err = filesink.Attach(ctx, p.Store(), filesink.Config{Storage: target, Suffix: ".txt"})
		}
		return s, err
	}
	write := func(_ context.Context, s *tally, record *kgo.Record) error {
		_, err := fmt.Fprintf(s.output, "%d:%02d\n", record.Partition, record.Offset)
		return err
	}

	// The crash leaves partition 0 with output that is checkpointed but not committed, and more that is neither.
	r.onRecord = func(ctx context.Context, s *tally, record *kgo.Record) error {
		if err := write(ctx, s, record); err != nil || record.Partition != 0 || record.Offset != 15 {
			return err
		}
		return crash
	}
	target.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create && !strings.HasPrefix(call.Name, "_cairn/") && r.handled.Load() == 20 {
			return faultstore.ErrInjected
		}
		return call.Do()
	})
	r.produce(10)
	w := r.start()
	r.settle(w)
	w.mustCheckpoint(0)
	eventually(t, "the commit is failing", func() bool { return errors.Is(w.Health(), faultstore.ErrInjected) })
	r.produce(10)
	if err := w.result(); !errors.Is(err, crash) {
		t.Fatalf("Run = %v", err)
	}

	r.onRecord = write
	first := r.start()
	r.settle(first)
	second := r.start()
	r.produce(10)
	r.settle(first, second)
	first.stop()
	second.stop()

	var got, want []string
	files, err := filepath.Glob(filepath.Join(dir.Location(), "*.txt"))
	check(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		check(t, err)
		got = append(got, strings.Fields(string(content))...)
	}
	for i := range 60 {
		want = append(want, fmt.Sprintf("%d:%02d", i/30, i%30))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the committed output is %q", got)
	}
}

func TestEmitAfterTheLastCheckpointIsRefused(t *testing.T) {
	r := newRig(t, 1, 1)
	output := r.echo()
	var late error
	r.handler.Close = func(_ context.Context, s *tally) error {
		late = s.Emit(&kgo.Record{Topic: output})
		return nil
	}
	r.produce(1)
	r.runOnce()
	if r.wantEchoed(output, 1); !errors.Is(late, cairn.ErrStopped) {
		t.Errorf("Emit = %v, for a record that is never published", late)
	}
}
