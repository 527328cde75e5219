// Kafka is a job of two stages, each a consumer group, with every result exactly once.
// The first keeps totals for each aircraft, emits them, serves them over HTTP from owners and followers,
// and re-keys the flights by destination. The second counts each destination's flights by day.
//
// With no flags it starts a broker of its own on loopback, loads a bundled month,
// and ends when that is counted. With -brokers it is one worker of real groups:
// start as many as you like with the same -state, and kill any of them.
package main

import (
	"context"
	"fmt"
	"os"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/kafka"
)

// worker is this process's part in both groups.
type worker struct {
	flags    *flags
	runner   *kafka.Runner[shard]
	daily    *kafka.Runner[*days]
	progress *demo.Progress
	limiter  *rate.Limiter

	resumedAt, arrivals, results  atomic.Int64
	checkpoints, materializations atomic.Uint64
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

// work is a member of both groups, and serves HTTP, for as long as meanwhile runs.
func work(ctx context.Context, flags *flags, meanwhile func(context.Context, *worker) error) (*worker, error) {
	w := &worker{flags: flags, progress: flags.Progress(), limiter: flags.Limiter()}
	defer w.progress.Close()
	first, second, err := w.options(ctx)
	if err != nil {
		return nil, err
	}
	if w.runner, err = kafka.New(first, kafka.Handler[shard]{Open: w.open, Record: w.handle}); err != nil {
		return nil, err
	}
	if w.daily, err = kafka.New(second, w.countByDay()); err != nil {
		return nil, err
	}
	if err := makeOutputs(ctx, flags); err != nil {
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
	group.Go(func() error { return w.daily.Run(ctx) })
	group.Go(func() error { return serve(ctx) })
	group.Go(func() error {
		defer stop()
		return meanwhile(ctx, w)
	})
	return w, group.Wait()
}
