package bench

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/state"
)

const flowRecords = 10_000_000

// BenchmarkFlow counts the same records on a bare store, and through flow with one task and with
// one for each core. Each has a checkpoint every second, and is timed from its opening to its last checkpoint.
// Every record has an event time, and every tenth moves the watermark.
func BenchmarkFlow(b *testing.B) {
	var bare, one, all time.Duration
	for b.Loop() {
		bare += timeCount(b, countOnStore)
		one += timeCount(b, func(ctx context.Context, options cairn.Options) error { return countOnFlow(ctx, options, 1) })
		all += timeCount(b, func(ctx context.Context, options cairn.Options) error { return countOnFlow(ctx, options, 0) })
	}
	omitTimePerOp(b)
	b.ReportMetric(flowRecords*float64(b.N)/bare.Seconds(), "bare-ops/s")
	b.ReportMetric(100*bare.Seconds()/one.Seconds(), "one-task-%")
	b.ReportMetric(100*bare.Seconds()/all.Seconds(), "all-cores-%")
}

func timeCount(b *testing.B, count func(context.Context, cairn.Options) error) time.Duration {
	options, start := trial.Options(b.TempDir(), trial.CheckpointEvery), time.Now()
	if err := count(b.Context(), options); err != nil {
		b.Fatal(err)
	}
	return time.Since(start)
}

type countRecord struct{ key, at int64 }

func readCounts(_ context.Context, _ int, _ int64, emit func(countRecord, int64) error) (err error) {
	random := rand.NewPCG(1, 2)
	for i := int64(0); i < flowRecords && err == nil; i++ {
		err = emit(countRecord{int64(random.Uint64()>>1) % workload.Count.Keys, i / 10}, i+1)
	}
	return err
}

func declareCounts(store *cairn.Store) (flow.StageFunc[int64, countRecord], error) {
	counts, err := state.NewValue(store, "count", codec.Int64, codec.Int64)
	return func(key, _ int64, _ countRecord) error {
		n, _, err := counts.Get(key)
		if err != nil {
			return err
		}
		return counts.Set(key, n+1)
	}, err
}

func countOnStore(ctx context.Context, options cairn.Options) error {
	store, err := cairn.Open(ctx, options)
	if err != nil {
		return err
	}
	defer store.Close()
	add, err := declareCounts(store)
	if err != nil {
		return err
	}
	if err := readCounts(ctx, 0, 0, func(r countRecord, next int64) error {
		if next%workload.OpsPerTick == 0 && len(store.Due()) > 0 {
			<-store.Due()
			if _, err := store.RunDue(); err != nil {
				return err
			}
		}
		return add(r.key, r.at, r)
	}); err != nil {
		return err
	}
	return store.Finish(ctx)
}

func countOnFlow(ctx context.Context, options cairn.Options, parallelism int) error {
	job := flow.Job{Parallelism: parallelism}
	records := flow.Read(&job, "records", flow.Source[countRecord]{Read: readCounts, Time: func(r countRecord) int64 { return r.at }})
	byKey := flow.KeyBy(records, codec.Int64, func(r countRecord) int64 { return r.key })
	flow.Process(byKey, "count", func(store *cairn.Store, _ func(struct{}) error) (flow.Stage[int64, countRecord], error) {
		return declareCounts(store)
	})
	return job.Run(ctx, options)
}
