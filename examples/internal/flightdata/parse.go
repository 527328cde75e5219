package flightdata

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

const (
	separators = ",;\t|"
	// maxTitleLines is how far down the header may be.
	maxTitleLines = 50
	// maxRowBytes ends a row that does not, as after a quote that is never closed.
	maxRowBytes = 1 << 20
)

// layout is what the header says of the rows.
type layout struct {
	separator rune
	names     []string
	// places says where each of columns is.
	places []int
}

func parse(input io.Reader, yield func(Flight) bool) error {
	text := &lines{input: bufio.NewReader(transform.NewReader(input, encoding.BOMOverride(transform.Nop)))}
	head, err := findHeader(text)
	if err != nil {
		return err
	}
	above := text.number
	reader := newReader(text, head.separator)
	for {
		text.rowBytes = 0
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			bad.StartLine, bad.Line = bad.StartLine+above, bad.Line+above
			return bad
		} else if err != nil {
			return err
		}
		if cells = clean(cells); !slices.ContainsFunc(cells, filled) {
			continue
		}
		line, _ := reader.FieldPos(0)
		flight, err := head.flight(cells, above+line)
		if err != nil || !yield(flight) {
			return err
		}
	}
}

func newReader(text io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.ReuseRecord = separator, true
	reader.FieldsPerRecord = -1                 // blank rows may have any width
	reader.TrimLeadingSpace = separator != '\t' // it would take the tab after an empty cell
	return reader
}

func filled(cell string) bool { return cell != "" }

// clean trims spaces and invisible characters, so that cells which look the same are the same.
func clean(cells []string) []string {
	for i, cell := range cells {
		cells[i] = norm.NFC.String(strings.TrimFunc(cell, func(r rune) bool {
			return unicode.IsSpace(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Cf, r)
		}))
	}
	return cells
}

// findHeader reads up to the first line that names every column, under any separator.
// So it passes over titles, and over a "sep=" line once it has taken its separator.
func findHeader(text *lines) (layout, error) {
	candidates, best, complaint := separators, -1, errors.New("there is no header")
	for range maxTitleLines {
		line, err := text.next()
		if errors.Is(err, io.EOF) || err != nil && best > len(columns)/2 {
			break
		} else if err != nil {
			return layout{}, err
		}
		if named, ok := strings.CutPrefix(strings.ToLower(strings.Trim(string(line), "\"\n")), "sep="); ok && named != "" {
			first, _ := utf8.DecodeRuneInString(named)
			candidates += string(first)
			continue
		}
		for _, separator := range candidates {
			names, _ := newReader(strings.NewReader(string(line)), separator).Read() // a title need not be CSV
			h := layout{separator: separator, names: clean(names)}
			found, err := h.locate()
			if err == nil {
				return h, nil
			} else if found > best && slices.ContainsFunc(h.names, filled) {
				best, complaint = found, fmt.Errorf("line %d: %w", text.number, err)
			}
		}
	}
	return layout{}, complaint
}

// locate sets the places, and returns how many columns have a name.
func (h *layout) locate() (found int, err error) {
	for _, column := range slices.Backward(columns) {
		named := func(cell string) bool { return strings.EqualFold(cell, column.name) }
		place := slices.IndexFunc(h.names, named)
		if h.places = slices.Insert(h.places, 0, place); place < 0 {
			err = fmt.Errorf("no column is named %q in %.80q", column.name, strings.Join(h.names, string(h.separator)))
		} else if found++; slices.ContainsFunc(h.names[place+1:], named) {
			err = fmt.Errorf("two columns are named %q", column.name)
		}
	}
	return found, err
}

func (h *layout) flight(cells []string, line int) (Flight, error) {
	// Either may have empty cells at its end that the other lacks.
	shorter := min(len(cells), len(h.names))
	if slices.ContainsFunc(cells[shorter:], filled) || slices.ContainsFunc(h.names[shorter:], filled) {
		return Flight{}, fmt.Errorf("line %d, column %d: the row has %d cells, and the header %d", line, shorter+1, len(cells), len(h.names))
	}
	flight := Flight{Line: line}
	for i, column := range columns {
		cell := cells[h.places[i]]
		if err := column.set(&flight, cell, h.separator); err != nil {
			return Flight{}, fmt.Errorf("line %d, column %d (%s): %.40q %w", line, h.places[i]+1, column.name, cell, err)
		}
	}
	return flight, nil
}

// lines passes text on a line at a time, with LF for each kind of line end. It refuses what is not UTF-8.
type lines struct {
	input *bufio.Reader
	// number counts the lines so far, and rowBytes the bytes since the caller reset it.
	number, rowBytes int
	afterCR          bool
	line, unread     []byte
}

// next lends the next line.
func (l *lines) next() ([]byte, error) {
	l.number++
	for l.line = l.line[:0]; l.rowBytes < maxRowBytes; l.rowBytes++ {
		b, err := l.input.ReadByte()
		if errors.Is(err, io.EOF) && len(l.line) > 0 {
			b = '\n'
		} else if err != nil {
			return nil, err
		} else if b == '\n' && l.afterCR {
			l.afterCR = false
			continue
		}
		if l.afterCR = b == '\r'; b != '\r' && b != '\n' {
			l.line = append(l.line, b)
			continue
		}
		if !utf8.Valid(l.line) || slices.Contains(l.line, 0) {
			return nil, fmt.Errorf("line %d is not UTF-8 text; save the file as CSV in UTF-8", l.number)
		}
		l.line = append(l.line, '\n')
		return l.line, nil
	}
	return nil, fmt.Errorf("line %d: the row is over %d MiB long; is a quote left open above?", l.number, maxRowBytes>>20)
}

func (l *lines) Read(p []byte) (n int, err error) {
	if len(l.unread) == 0 {
		l.unread, err = l.next()
	}
	n = copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, err
}
