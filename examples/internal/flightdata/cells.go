package flightdata

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// columns are those that a file must have. Each one's set stores a cell in a flight,
// or returns an error that completes the sentence which the cell begins.
var columns = []struct {
	name string
	set  func(flight *Flight, cell string, separator rune) error
}{
	{"time", func(f *Flight, cell string, _ rune) (err error) {
		f.Time, err = parseTime(cell)
		return err
	}},
	{"tailnum", func(f *Flight, cell string, _ rune) error {
		f.Tail = parseTail(cell)
		return nil
	}},
	{"origin", func(f *Flight, cell string, _ rune) (err error) {
		f.Origin, err = parseAirport(cell)
		return err
	}},
	{"dest", func(f *Flight, cell string, _ rune) (err error) {
		f.Dest, err = parseAirport(cell)
		return err
	}},
	{"delay", func(f *Flight, cell string, separator rune) (err error) {
		if f.Cancelled = missing(cell); !f.Cancelled {
			f.Delay, err = parseNumber(cell, separator)
		}
		return err
	}},
	{"distance", func(f *Flight, cell string, separator rune) (err error) {
		if f.Miles, err = parseNumber(cell, separator); f.Miles < 0 {
			return errors.New("is negative")
		}
		return err
	}},
}

// absent is how R, data frames, databases and spreadsheets write that there is no value.
var absent = []string{"", "NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "None", `\N`, "-"}

func missing(cell string) bool {
	return slices.ContainsFunc(absent, func(word string) bool { return strings.EqualFold(cell, word) })
}

// parseTail puts a registration in upper case, and leaves any other text as it is.
func parseTail(cell string) string {
	if missing(cell) {
		return ""
	}
	if upper := strings.ToUpper(cell); strings.Trim(upper, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-") == "" {
		return upper
	}
	return cell
}

func parseAirport(cell string) (string, error) {
	code := strings.ToUpper(cell)
	if missing(cell) && code != "NAN" { // which is Nadi
		return "", errors.New("is not an airport")
	}
	return code, nil
}

// isoTime takes an ISO 8601 time apart: date, hour and minute, seconds, and zone.
var isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)

func parseTime(cell string) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, cell); err == nil {
		return at.UTC(), nil
	}
	parts := isoTime.FindStringSubmatch(strings.ToUpper(cell))
	switch {
	case parts == nil:
		return time.Time{}, errors.New("is not a time such as 2013-01-01T10:15:00Z, with the year first and a zone")
	case parts[2] == "":
		return time.Time{}, errors.New("has no time of day")
	case parts[4] == "":
		return time.Time{}, errors.New("has no time zone; add Z for UTC, or an offset such as -05:00")
	}
	layout, zone := "2006-01-02 15:04", strings.Replace(parts[4], ":", "", 1)
	if parts[3] != "" {
		layout += ":05"
	}
	if unicode.IsLetter(rune(zone[0])) {
		zone = "+00"
	}
	at, err := time.Parse(layout+"-0700", parts[1]+" "+parts[2]+parts[3]+(zone + "00")[:5])
	if err != nil {
		return time.Time{}, errors.New("is out of range for a date, a time of day or an offset")
	}
	return at.UTC(), nil
}

// These are the two notations for numbers. Each pattern has the whole part, and then the fraction and the exponent.
var (
	decimalPoint = regexp.MustCompile(`^([+-]?(?:\d+|[1-9]\d{0,2}(?:[, '’\x{a0}\x{202f}]\d{3})+))(?:\.(\d*))?([eE][+-]?\d+)?$`)
	decimalComma = regexp.MustCompile(`^([+-]?(?:\d+|[1-9]\d{0,2}(?:[. '’\x{a0}\x{202f}]\d{3})+))(?:,(\d*))?([eE][+-]?\d+)?$`)
)

// parseNumber reads a whole number of 32 bits, so that no sum overflows. Commas between
// cells mean decimal points. Other files may have either notation, so there a number must
// not have two readings.
func parseNumber(cell string, separator rune) (int64, error) {
	if n, err := strconv.ParseInt(cell, 10, 32); err == nil {
		return n, nil
	}
	cell = strings.Replace(cell, "−", "-", 1)
	n, ok := readNumber(decimalPoint, cell)
	if other, alsoOK := readNumber(decimalComma, cell); !ok {
		n, ok = other, alsoOK
	} else if alsoOK && other != n && separator != ',' {
		return 0, errors.New("is ambiguous, as its mark may part thousands or decimals; write it without the mark")
	}
	switch {
	case !ok || n != math.Trunc(n):
		return 0, errors.New("is not a whole number")
	case math.Abs(n) > math.MaxInt32:
		return 0, errors.New("is too large")
	}
	return int64(n), nil
}

func readNumber(notation *regexp.Regexp, cell string) (float64, bool) {
	parts := notation.FindStringSubmatch(cell)
	if parts == nil {
		return 0, false
	}
	whole := strings.Map(func(r rune) rune {
		if r == '-' || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, parts[1])
	n, err := strconv.ParseFloat(whole+"."+parts[2]+parts[3], 64)
	return n, err == nil
}
