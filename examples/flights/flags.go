package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/fleet"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/storage/s3"
)

type flags struct {
	demo.Flags
	savepointAt       int64
	savepointTo, from string
}

func parseFlags() (*flags, error) {
	var f flags
	flag.Int64Var(&f.savepointAt, "savepoint-at", 0, "take a native savepoint after this `row` and carry on; 0 is never (default: a third of the bundled month)")
	flag.StringVar(&f.savepointTo, "savepoint-to", "", "`location` of that savepoint, an empty directory or s3:// URL (default: a temporary directory)")
	flag.StringVar(&f.from, "from", "", "start from the savepoint at this `location`, if -state has no checkpoint yet")
	if err := f.Parse("CSV `file` for the result, sorted by tailnum"); err != nil {
		return nil, err
	}
	given := false
	flag.Visit(func(set *flag.Flag) { given = given || set.Name == "savepoint-at" })
	if !given && f.Input == "" {
		f.savepointAt = flightdata.BundledRows / 3
	}
	switch {
	case f.savepointAt < 0:
		return nil, errors.New("-savepoint-at must be a row, counted from 1")
	case f.Out != "" && f.State != "" && filepath.Clean(f.Out) == filepath.Clean(f.State):
		return nil, errors.New("-out is a file and -state a directory, so they need different names")
	case f.savepointAt == 0 && f.savepointTo != "":
		return nil, errors.New("-savepoint-to needs -savepoint-at")
	}
	return &f, fleet.CheckOut(f.Out, f.Input)
}

func (f *flags) options(ctx context.Context, progress *demo.Progress) (cairn.Options, error) {
	options, err := f.Options(ctx)
	if err != nil {
		return options, err
	}
	if f.from != "" {
		savepoint, err := s3.OpenLocation(ctx, f.from)
		if err != nil {
			return options, fmt.Errorf("-from: %w", err)
		}
		options.Start = cairn.Start{Savepoint: savepoint, OnlyIfNew: true}
	}
	options.Listener = cairn.Listener{
		CheckpointEnded: progress.CheckpointEnded,
		MaterializationEnded: func(_ cairn.TaskID, result materializer.Result) {
			if result.Err == nil {
				progress.Printf("materialized base %d (%d KiB); the log before it can go", result.ID, result.Bytes>>10)
			}
		},
	}
	return options, nil
}
