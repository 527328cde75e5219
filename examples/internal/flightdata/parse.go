package flightdata

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// columns are those that a file must have. Each one's set stores a cell in a flight.
var columns = []struct {
	name, want string
	set        func(flight *Flight, cell string) (ok bool)
}{
	{"time", "a time such as 2013-01-01T10:15:00Z", func(f *Flight, cell string) bool {
		at, err := time.Parse(time.RFC3339, strings.Replace(cell, " ", "T", 1))
		f.Time = at.UTC()
		return err == nil
	}},
	{"tailnum", "a tail number", func(f *Flight, cell string) bool { f.Tail = cell; return true }},
	{"origin", "an airport", func(f *Flight, cell string) bool { f.Origin = strings.ToUpper(cell); return cell != "" }},
	{"dest", "an airport", func(f *Flight, cell string) bool { f.Dest = strings.ToUpper(cell); return cell != "" }},
	{"delay", "a whole number of minutes, or empty for a cancelled flight", func(f *Flight, cell string) bool {
		minutes, err := wholeNumber(cell)
		f.Delay, f.Cancelled = minutes, cell == ""
		return err == nil || f.Cancelled
	}},
	{"distance", "a whole number of miles", func(f *Flight, cell string) bool {
		miles, err := wholeNumber(cell)
		f.Miles = miles
		return err == nil && miles >= 0
	}},
}

// wholeNumber also takes "2.0", as data frames write a column that has gaps. No sum of 32-bit numbers overflows.
func wholeNumber(cell string) (int64, error) {
	return strconv.ParseInt(strings.TrimSuffix(cell, ".0"), 10, 32)
}

func parse(input io.Reader, yield func(Flight) bool) error {
	reader := csv.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	reader.FieldsPerRecord = -1 // blank rows may have any width
	reader.TrimLeadingSpace = true

	header, line, err := nextRow(reader)
	if errors.Is(err, io.EOF) {
		return errors.New("there is no header")
	} else if err != nil {
		return err
	}
	places, err := findColumns(header)
	if err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	for {
		cells, line, err := nextRow(reader)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(cells) != len(header) {
			return fmt.Errorf("line %d, column %d: the row has %d cells, and the header %d", line, min(len(cells), len(header))+1, len(cells), len(header))
		}
		flight := Flight{Line: line}
		for i, column := range columns {
			if cell := cells[places[i]]; !column.set(&flight, cell) {
				return fmt.Errorf("line %d, column %d (%s): %.40q is not %s", line, places[i]+1, column.name, cell, column.want)
			}
		}
		if !yield(flight) {
			return nil
		}
	}
}

// nextRow returns the next row that is not blank, with its cells trimmed.
func nextRow(reader *csv.Reader) (cells []string, line int, err error) {
	for !slices.ContainsFunc(cells, func(cell string) bool { return cell != "" }) {
		if cells, err = reader.Read(); err != nil {
			return nil, 0, err
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
	}
	line, _ = reader.FieldPos(0)
	return cells, line, nil
}

// findColumns returns where each of columns is in the header.
func findColumns(header []string) ([]int, error) {
	if slices.ContainsFunc(header, func(cell string) bool { return strings.Contains(cell, "\r") }) {
		return nil, errors.New("the lines end in CR alone; save the file with LF or CRLF")
	}
	places := make([]int, len(columns))
	for i, column := range columns {
		named := func(cell string) bool { return strings.EqualFold(cell, column.name) }
		if places[i] = slices.IndexFunc(header, named); places[i] < 0 {
			return nil, fmt.Errorf("no column is named %q: the file must begin with a header of comma-separated names, and begins with %.80q",
				column.name, strings.Join(header, ","))
		}
		if slices.ContainsFunc(header[places[i]+1:], named) {
			return nil, fmt.Errorf("two columns are named %q", column.name)
		}
	}
	return places, nil
}
