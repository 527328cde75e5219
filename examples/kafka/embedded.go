package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/kafka"
)

// runEmbedded is the broker, the producer and the only worker, in one process.
func runEmbedded(ctx context.Context, flags *flags) error {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return err
	}
	defer broker.Close()
	flags.brokers, flags.embedded = broker.ListenAddrs(), true
	rows, err := load(ctx, flags)
	if err != nil {
		return err
	}
	w, err := work(ctx, flags, func(ctx context.Context, w *worker) error {
		if err := w.awaitRows(ctx, rows); err != nil {
			return err
		}
		table, err := w.table(ctx)
		if err != nil {
			return err
		}
		if err := table.Report(flags.Out, w.progress); err != nil {
			return err
		}
		w.progress.Printf("%d counts of a destination's day have gone to %q; the last days wait for later flights", w.results.Load(), dailyTopic(flags.topic))
		if flags.serve {
			<-ctx.Done()
		}
		return nil
	})
	if err != nil {
		return err
	}
	summary := demo.Summary{ResumedAt: w.resumedAt.Load(), Rows: rows, Checkpoints: w.checkpoints.Load(), Materializations: w.materializations.Load()}
	return summary.Print(flags.JSON)
}

// resumeReloaded lets -state outlive the embedded broker. Its topic is a new one
// in each run, but the same input puts the same flights at the same offsets.
func resumeReloaded(lost *kafka.OffsetLostError) (int64, error) {
	if lost.Offset > lost.End {
		return 0, fmt.Errorf("the input has %d rows for it, but the state is at row %d: it was made from another input", lost.End, lost.Offset)
	}
	return lost.Offset, nil
}

// awaitRows returns once this worker has every partition, and both stages have counted all rows.
func (w *worker) awaitRows(ctx context.Context, want int64) error {
	for {
		var rows int64
		partitions := w.runner.Partitions()
		err := w.each(ctx, partitions, func(s shard) error {
			n, _, err := s.rows.Get()
			rows += n
			return err
		})
		if err == nil && rows == want && len(partitions) == w.flags.partitions && w.arrivals.Load() >= want-w.resumedAt.Load() {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (w *worker) each(ctx context.Context, partitions []int32, visit func(shard) error) error {
	for _, partition := range partitions {
		if err := w.runner.Do(ctx, partition, visit); err != nil {
			return err
		}
	}
	return nil
}

// table returns the aircraft of this worker's partitions.
func (w *worker) table(ctx context.Context) (fleet.Table, error) {
	table := fleet.Table{}
	return table, w.each(ctx, w.runner.Partitions(), func(s shard) error { return table.Collect(s.aircraft) })
}
