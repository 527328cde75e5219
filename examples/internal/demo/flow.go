package demo

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

// keyGroups is the largest parallelism.
const keyGroups = 128

// Output writes rows as CSV files to a directory within -out, or for "" to -out itself.
type Output func(rows *flow.Stream[[]string], dir string)

// Flow is the main function of a job over the flights of -input, to which describe adds stages and output.
func Flow(describe func(flights *flow.Stream[flightdata.Flight], output Output)) {
	Main(func(ctx context.Context) error {
		var f flowRun
		flag.IntVar(&f.job.Parallelism, "parallelism", 4, "number of tasks of each stage; it may differ between runs")
		if err := f.Parse("`directory` or s3:// URL for the result, which is its *.csv files (default: \"out\" within -state)"); err != nil {
			return err
		}
		if f.job.Parallelism < 1 || f.job.Parallelism > keyGroups {
			return fmt.Errorf("-parallelism must be from 1 to %d", keyGroups)
		}
		defer os.RemoveAll(f.Scratch)
		if err := f.run(ctx, describe); err != nil {
			return err
		}
		return f.summary.Print(f.JSON)
	})
}

type flowRun struct {
	Flags
	job      flow.Job
	outs     []outDir
	progress *Progress
	summary  Summary
}

func (f *flowRun) run(ctx context.Context, describe func(*flow.Stream[flightdata.Flight], Output)) error {
	f.progress = f.Progress()
	defer f.progress.Close()
	options, err := f.Options(ctx)
	if err != nil {
		return err
	}
	options.KeyGroups, options.Listener.CheckpointEnded = keyGroups, f.progress.CheckpointEnded

	root := cmp.Or(f.Out, strings.TrimSuffix(cmp.Or(f.State, f.Scratch), "/")+"/out")
	source := flow.Source[flightdata.Flight]{Read: f.read, Time: func(f flightdata.Flight) int64 { return f.Time.UnixMilli() }}
	describe(flow.Read(&f.job, "flights", source), func(rows *flow.Stream[[]string], dir string) {
		location := root
		if dir != "" {
			location = strings.TrimSuffix(root, "/") + "/" + dir
		}
		out, failure := openOut(ctx, location)
		f.outs, err = append(f.outs, out), cmp.Or(err, failure)
		rows.ToFiles(filesink.Config{Storage: out.Storage, Suffix: ".csv"}, func(w io.Writer, row []string) error {
			return csv.NewWriter(w).WriteAll([][]string{row})
		})
	})
	if err != nil {
		return fmt.Errorf("-out: %w", err)
	}

	run, err := f.job.Start(ctx, options)
	if errors.Is(err, cairn.ErrIncompatible) {
		return fmt.Errorf("-state is from another program, or an earlier release of this one: finish the job with that, or give a new -state and -out (%w)", err)
	} else if err != nil {
		return err
	}
	if err := run.Wait(); err != nil {
		return err
	}
	if f.Out == "" && f.State == "" {
		f.progress.Printf("done; -out DIRECTORY keeps the result")
	} else {
		for _, out := range f.outs {
			f.progress.Printf("done: the result is %s/*.csv", out.Location())
		}
	}
	f.summary.Checkpoints = run.Job().Stats().Checkpoints.Completed
	for _, store := range run.Stores() {
		f.summary.Materializations += store.Stats().Materializer.Materializations
	}
	return nil
}

// read is the source. Its position is the number of rows done.
func (f *flowRun) read(ctx context.Context, _ int, from int64, emit func(flightdata.Flight, int64) error) error {
	f.summary.ResumedAt = from
	f.progress.Rows.Store(from)
	for _, out := range f.outs {
		if from == 0 && out.result != "" { // a new job must not add its rows to those of another
			return fmt.Errorf("-out: %s holds %q already, and this job is new: give the -state that wrote it, or another -out", out.Location(), out.result)
		} else if from > 0 && out.empty {
			f.progress.Printf("note: %s is empty, and rows that earlier runs committed elsewhere are not written again", out.Location())
		}
	}
	f.progress.Printf("running %d tasks for each stage", f.job.Parallelism)
	limiter := f.Limiter()
	for flight, err := range flightdata.Read(f.Input) {
		if f.summary.Rows++; err == nil && f.summary.Rows > from {
			f.progress.Rows.Inc()
			err = cmp.Or(limiter.Wait(ctx), emit(flight, f.summary.Rows))
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	if f.summary.Rows < from {
		return fmt.Errorf("%s has %d rows, but the state is past that: it was made from another input", flightdata.Name(f.Input), f.summary.Rows)
	}
	return nil
}

// outDir is a directory for output, with what it held before the job started.
type outDir struct {
	storage.Storage
	empty bool
	// result names one of its CSV files, if it had any.
	result string
}

func openOut(ctx context.Context, location string) (out outDir, err error) {
	if out.Storage, err = s3.OpenLocation(ctx, location); err != nil {
		return out, err
	}
	entries, err := out.List(ctx, "")
	out.empty = len(entries) == 0
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".csv") && !strings.Contains(entry.Name, "/") {
			out.result = entry.Name
		}
	}
	return out, err
}
