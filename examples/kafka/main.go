// Kafka keeps totals for each aircraft in a consumer group, emits each new total to
// a second topic, and serves the current ones over HTTP.
//
// With no flags it starts a broker of its own on loopback, loads a bundled month,
// and ends when that is counted. With -brokers it is one worker of a real group:
// start as many as you like with the same -state, and kill any of them.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// shard is the state of one partition.
type shard struct {
	partition *kafka.Partition
	aircraft  *state.Value[string, fleet.Totals]
	rows      *state.Cell[int64]
}

func declare(store *cairn.Store) (s shard, err error) {
	if s.aircraft, err = state.NewValue(store, "aircraft", codec.String, codec.JSON[fleet.Totals]()); err != nil {
		return s, err
	}
	s.rows, err = state.NewCell(store, "rows", codec.Int64)
	return s, err
}

// worker is this process's part in the group.
type worker struct {
	flags    *flags
	runner   *kafka.Runner[shard]
	progress *demo.Progress
	limiter  *rate.Limiter

	resumedAt                     atomic.Int64
	checkpoints, materializations atomic.Uint64
}

func (w *worker) open(_ context.Context, partition *kafka.Partition) (shard, error) {
	s, err := declare(partition.Store())
	if err != nil {
		return s, err
	}
	s.partition = partition
	rows, _, err := s.rows.Get()
	w.resumedAt.Add(rows)
	w.progress.Rows.Add(rows)
	w.progress.Printf("partition %d opened in epoch %d with %d rows", partition.Number(), partition.Store().Info().Attempt.Epoch, rows)
	return s, err
}

func (w *worker) handle(ctx context.Context, s shard, record *kgo.Record) error {
	if err := w.limiter.Wait(ctx); err != nil {
		return err
	}
	var flight flightdata.Flight
	if err := json.Unmarshal(record.Value, &flight); err != nil {
		return fmt.Errorf("not a flight: %w", err)
	}
	rows, _, err := s.rows.Get()
	if err != nil {
		return err
	}
	w.progress.Rows.Inc()
	if err := s.rows.Set(rows + 1); err != nil || len(record.Key) == 0 {
		return err
	}

	tail := string(record.Key)
	sum, _, err := s.aircraft.Get(tail)
	if err != nil {
		return err
	}
	sum.Add(flight)
	if err := s.aircraft.Set(tail, sum); err != nil {
		return err
	}
	value, err := json.Marshal(sum)
	if err != nil {
		return err
	}
	return s.partition.Emit(&kgo.Record{Topic: totalsTopic(w.flags.topic), Key: record.Key, Value: value})
}

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	flags, err := parseFlags()
	if err != nil {
		return err
	}
	defer os.RemoveAll(flags.Scratch)
	switch {
	case flags.brokers == nil:
		return runEmbedded(ctx, flags)
	case flags.load:
		rows, err := load(ctx, flags)
		if err == nil {
			fmt.Printf("loaded %d flights into %q\n", rows, flags.topic)
		}
		return err
	}
	_, err = work(ctx, flags, func(ctx context.Context, _ *worker) error {
		<-ctx.Done()
		return nil
	})
	return err
}

// work is a member of the group, and serves HTTP, for as long as meanwhile runs.
func work(ctx context.Context, flags *flags, meanwhile func(context.Context, *worker) error) (*worker, error) {
	w := &worker{flags: flags, progress: flags.Progress(), limiter: flags.Limiter()}
	defer w.progress.Close()
	options, err := w.options(ctx)
	if err != nil {
		return nil, err
	}
	if w.runner, err = kafka.New(options, kafka.Handler[shard]{Open: w.open, Record: w.handle}); err != nil {
		return nil, err
	}
	serve, err := w.listen(ctx)
	if err != nil {
		return nil, err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.runner.Run(ctx) }) // checkpoints every partition when ctx ends
	group.Go(func() error { return serve(ctx) })
	group.Go(func() error {
		defer stop()
		return meanwhile(ctx, w)
	})
	return w, group.Wait()
}
