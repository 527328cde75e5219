package fleet

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

// CheckOut refuses, before any work is done, a path that the result must not or cannot replace.
func CheckOut(out, input string) error {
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

// WriteCSV writes the table, sorted by tail number.
func (t Table) WriteCSV(w io.Writer) error {
	rows := [][]string{{"tailnum", "flights", "miles", "max_delay"}}
	for _, tail := range slices.Sorted(maps.Keys(t)) {
		sum, delay := t[tail], ""
		if sum.MaxDelay != nil {
			delay = strconv.FormatInt(*sum.MaxDelay, 10)
		}
		rows = append(rows, []string{flightdata.TextCell(tail), strconv.FormatInt(sum.Flights, 10), strconv.FormatInt(sum.Miles, 10), delay})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// Report writes the table to path, unless that is empty, and says what it did.
func (t Table) Report(path string, progress *demo.Progress) error {
	if path == "" {
		progress.Printf("done: %d aircraft; -out FILE writes their totals", len(t))
		return nil
	}
	if err := t.replaceFile(path); err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	progress.Printf("done: %d aircraft written to %s", len(t), path)
	return nil
}

// replaceFile makes the file appear whole or not at all. The temporary name is
// fixed, so that the next run takes over what a killed one has left.
func (t Table) replaceFile(path string) error {
	file, err := os.Create(path + ".cairn-tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(t.WriteCSV(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
