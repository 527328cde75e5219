package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

// checkOut refuses, before any work is done, a path that the result must not or cannot replace.
func checkOut(out, input string) error {
	if out == "" {
		return nil
	}
	if dir, err := os.Stat(filepath.Dir(out)); err != nil || !dir.IsDir() {
		return fmt.Errorf("-out: there is no directory %s", filepath.Dir(out))
	}
	if old, err := os.Lstat(out); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("-out: %s is not a regular file", out)
	} else if in, err := os.Stat(input); err == nil && os.SameFile(old, in) {
		return errors.New("-out would overwrite -input")
	}
	return nil
}

func writeResult(path string, aircraft *state.Value[string, totals], progress *demo.Progress) error {
	var all []state.Entry[string, totals]
	for entry, err := range aircraft.All() {
		if err != nil {
			return err
		}
		all = append(all, entry)
	}
	if path == "" {
		progress.Printf("done: %d aircraft; -out FILE writes their totals", len(all))
		return nil
	}
	slices.SortFunc(all, func(a, b state.Entry[string, totals]) int { return cmp.Compare(a.Key, b.Key) })

	rows := [][]string{{"tailnum", "flights", "miles", "max_delay"}}
	for _, entry := range all {
		sum, delay := entry.Value, ""
		if sum.MaxDelay != nil {
			delay = strconv.FormatInt(*sum.MaxDelay, 10)
		}
		rows = append(rows, []string{flightdata.TextCell(entry.Key), strconv.FormatInt(sum.Flights, 10), strconv.FormatInt(sum.Miles, 10), delay})
	}
	if err := replaceFile(path, rows); err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	progress.Printf("done: %d aircraft written to %s", len(all), path)
	return nil
}

// replaceFile makes the file appear whole or not at all. The temporary name is
// fixed, so that the next run takes over what a killed one has left.
func replaceFile(path string, rows [][]string) error {
	file, err := os.Create(path + ".cairn-tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(csv.NewWriter(file).WriteAll(rows), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
