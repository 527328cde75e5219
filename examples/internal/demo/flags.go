// Package demo is what the example programs have in common and a real one would
// do its own way: flags, signals, pacing and the progress display.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/storage/s3"
)

// Main calls run with a context that Ctrl-C ends, and exits if it fails.
func Main(run func(context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // so that a second Ctrl-C kills
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe does not skip the clean-up
	err := run(ctx)
	if err != nil && ctx.Err() != nil {
		fmt.Fprintln(os.Stderr, "interrupted; with -state, the next run resumes from the last checkpoint")
		os.Exit(130)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// Flags are the flags that the examples share.
type Flags struct {
	Input, State, Out                 string
	Rate                              int
	CheckpointEvery, MaterializeEvery time.Duration
	JSON                              bool
	// Scratch is for temporary files, and exists only once something is put there. The caller removes it.
	Scratch string
}

// Parse reads the command line: these flags, and any that the caller has defined. out describes -out.
func (f *Flags) Parse(out string) error {
	flag.StringVar(&f.Input, "input", "", "CSV `file` of flights, gzipped if its name ends in .gz (default: the bundled month)")
	flag.StringVar(&f.State, "state", "", "`location` of the checkpoints, a directory or s3:// URL; a second run resumes from there (default: a temporary directory)")
	flag.StringVar(&f.Out, "out", "", out)
	flag.IntVar(&f.Rate, "rate", 8000, "rows per second; 0 is unlimited")
	flag.DurationVar(&f.CheckpointEvery, "checkpoint-every", 100*time.Millisecond, "time between checkpoints")
	flag.DurationVar(&f.MaterializeEvery, "materialize-every", 500*time.Millisecond, "time between materializations")
	flag.BoolVar(&f.JSON, "json", false, "end standard output with one line of JSON")
	flag.Parse()
	f.Scratch = filepath.Join(os.TempDir(), "cairn-"+rand.Text())
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: there are only flags, and -input names the file", flag.Arg(0))
	case f.Rate < 0:
		return errors.New("-rate must be positive, or 0 for unlimited")
	case f.CheckpointEvery <= 0:
		return errors.New("-checkpoint-every must be positive")
	case f.MaterializeEvery <= 0:
		return errors.New("-materialize-every must be positive")
	}
	if _, err := os.Stat(f.Input); f.Input != "" && err != nil {
		return fmt.Errorf("-input: %w", err)
	}
	return nil
}

// Options returns the options that the flags ask for. Without -state, every file goes under Scratch.
func (f *Flags) Options(ctx context.Context) (cairn.Options, error) {
	options := cairn.Options{
		Checkpoints:  cairn.CheckpointPolicy{Every: f.CheckpointEvery},
		Materialize:  cairn.MaterializePolicy{Every: f.MaterializeEvery},
		OpenLocation: s3.OpenLocation,
	}
	if f.State == "" {
		options.Location, options.WorkDir = filepath.Join(f.Scratch, "state"), filepath.Join(f.Scratch, "work")
		return options, nil
	}
	var err error
	if options.Storage, err = s3.OpenLocation(ctx, f.State); err != nil {
		return options, fmt.Errorf("-state: %w", err)
	}
	return options, nil
}

// Limiter paces rows as -rate says.
func (f *Flags) Limiter() *rate.Limiter {
	if f.Rate == 0 {
		return rate.NewLimiter(rate.Inf, 0)
	}
	return rate.NewLimiter(rate.Limit(f.Rate), f.Rate/50+1)
}
