// Pipeline is a job of many tasks. For each UTC day and route it writes the number
// of flights that left, and their median delay.
//
//	read ──┬──► window ──► file sink
//	read ──┴──► window ──► file sink
//
// Sources send each flight to the task that owns its route, and watermarks and
// barriers to all. Kill it at any moment and run it again with the same -state and
// -out, at any -parallelism: every row appears once. docs/embedding.md explains the rules.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

// keyGroups is the largest parallelism.
const keyGroups = 128

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	var flags demo.Flags
	parallelism := flag.Int("parallelism", 4, "number of window tasks; it may differ between runs")
	if err := flags.Parse("`directory` or s3:// URL for the result, which is its *.csv files (default: \"out\" within -state)"); err != nil {
		return err
	}
	if *parallelism < 1 || *parallelism > keyGroups {
		return fmt.Errorf("-parallelism must be from 1 to %d", keyGroups)
	}
	defer os.RemoveAll(flags.Scratch)

	summary, err := runJob(ctx, &flags, *parallelism)
	if err != nil {
		return err
	}
	return summary.Print(flags.JSON)
}

func runJob(ctx context.Context, flags *demo.Flags, parallelism int) (summary demo.Summary, err error) {
	progress := flags.Progress()
	defer progress.Close()
	options, err := flags.Options(ctx)
	if err != nil {
		return summary, err
	}
	out, err := s3.OpenLocation(ctx, cmp.Or(flags.Out, strings.TrimSuffix(cmp.Or(flags.State, flags.Scratch), "/")+"/out"))
	if err != nil {
		return summary, fmt.Errorf("-out: %w", err)
	}
	options.KeyGroups, options.Listener.CheckpointEnded = keyGroups, progress.CheckpointEnded

	readers := min(parallelism, splits)
	job, err := cairn.OpenJob(ctx, options, cairn.JobOptions{Operators: []cairn.Operator{
		{Name: "read", Parallelism: readers, Source: true},
		{Name: "window", Parallelism: parallelism},
	}})
	if err != nil {
		return summary, err
	}
	defer job.Close()
	if err := checkOut(ctx, out, job, progress); err != nil {
		return summary, fmt.Errorf("-out: %w", err)
	}
	exchange, err := newExchange(job.KeyGroups(), parallelism)
	if err != nil {
		return summary, err
	}

	var stores []*cairn.Store
	var tasks []func(context.Context) error
	files := filesink.Config{Storage: out, Suffix: ".csv"}
	var writers sink.Local
	for i := range parallelism {
		store, err := job.OpenTask(ctx, cairn.TaskID{Operator: "window", Index: i})
		if err != nil {
			return summary, err
		}
		defer store.Close()
		writer, err := filesink.NewWriter(store, files)
		if err != nil {
			return summary, err
		}
		writers.Serve(i, writer.Answer)
		window, err := newWindow(store, exchange.inboxes[i], readers, writer)
		if err != nil {
			return summary, err
		}
		stores, tasks = append(stores, store), append(tasks, window.run)
	}
	// The committer lives on the writer that is closed first, so that it never asks a closed one.
	committer, err := filesink.NewCommitter(stores[parallelism-1], files, writers.Ask)
	if err != nil {
		return summary, err
	}
	limiter := flags.Limiter()
	for i := range readers {
		store, err := job.OpenTask(ctx, cairn.TaskID{Operator: "read", Index: i})
		if err != nil {
			return summary, err
		}
		defer store.Close()
		source := &source{store: store, input: flags.Input, out: exchange.sender(i), limiter: limiter, progress: progress}
		if err := source.restore(); err != nil {
			return summary, err
		}
		stores, tasks = append(stores, store), append(tasks, source.run)
	}
	summary.ResumedAt = progress.Rows.Load()
	progress.Printf("running %d sources and %d window tasks", readers, parallelism)

	group, running := errgroup.WithContext(ctx)
	for _, task := range tasks {
		group.Go(func() error { return task(running) })
	}
	if err := group.Wait(); err != nil {
		return summary, err
	}
	// Every task has finished. One more checkpoint covers them all, and commits the last output.
	last, err := job.Checkpoint()
	if err != nil {
		return summary, err
	}
	if err := committer.Drain(ctx, last); err != nil {
		return summary, err
	}

	if flags.Out == "" && flags.State == "" {
		progress.Printf("done; -out DIRECTORY keeps the result")
	} else {
		progress.Printf("done: the result is %s/*.csv", out.Location())
	}
	summary.Rows, summary.Checkpoints = progress.Rows.Load(), job.Stats().Checkpoints.Completed
	for _, store := range stores {
		summary.Materializations += store.Stats().Materializer.Materializations
	}
	return summary, nil
}

// checkOut keeps a new job from adding its rows to those of another.
func checkOut(ctx context.Context, out storage.Storage, job *cairn.Job, progress *demo.Progress) error {
	entries, err := out.List(ctx, "")
	if job.Stats().Checkpoints.Last != nil {
		if err == nil && len(entries) == 0 {
			progress.Printf("note: %s is empty, and rows that earlier runs committed elsewhere are not written again", out.Location())
		}
		return err
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".csv") && !strings.Contains(entry.Name, "/") {
			return fmt.Errorf("%s holds %q already, and this job is new: give the -state that wrote it, or another -out", out.Location(), entry.Name)
		}
	}
	return err
}
