// Package flightdata reads the examples' input: CSV files of flights, or a bundled month.
//
// The month is from the nycflights13 data set, version 1.0.2 (CC0), which draws
// on the US Bureau of Transportation Statistics.
package flightdata

import (
	"bufio"
	"bytes"
	"compress/gzip"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// BundledRows is the number of flights in the bundled month.
const BundledRows = 26865

const gzipMagic = "\x1f\x8b"

//go:embed flights-2013-01.csv.gz
var bundled []byte

// Flight is one row.
type Flight struct {
	// Line is where the row begins in its file.
	Line int
	// Time is the scheduled departure, in UTC.
	Time time.Time
	// Tail names the aircraft, and may be empty. A registration is in upper case.
	Tail string
	// Origin and Dest are airport codes, in upper case.
	Origin, Dest string
	// Cancelled flights have no Delay, which is in minutes.
	Cancelled bool
	Delay     int64
	Miles     int64
}

// Read yields the flights of a CSV file, which is gzipped if its name ends in
// ".gz". The empty path is the bundled month. An error is the last item.
func Read(path string) iter.Seq2[Flight, error] {
	return func(yield func(Flight, error) bool) {
		if err := read(path, func(flight Flight) bool { return yield(flight, nil) }); err != nil {
			yield(Flight{}, fmt.Errorf("%s: %w", Name(path), err))
		}
	}
}

// Name is what messages call the input at path.
func Name(path string) string {
	if path == "" {
		return "the bundled month"
	}
	return path
}

func read(path string, yield func(Flight) bool) error {
	var input io.Reader = bytes.NewReader(bundled)
	if path != "" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	if path == "" || strings.EqualFold(filepath.Ext(path), ".gz") {
		unzipped, err := gzip.NewReader(input)
		if err != nil {
			return fmt.Errorf("not a gzip file: %w", err)
		}
		return parse(unzipped, yield)
	}
	buffered := bufio.NewReader(input)
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic { // parse meets any error again
		return errors.New(`the file is gzipped, so its name must end in ".gz"`)
	}
	return parse(buffered, yield)
}

// TextCell returns text as a CSV cell that no spreadsheet takes for a formula.
func TextCell(text string) string {
	if strings.IndexAny(text, "=+-@\t\r") == 0 {
		return "'" + text
	}
	return text
}
