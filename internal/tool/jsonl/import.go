package jsonl

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/ref"
)

// Options adjusts an import.
type Options struct {
	// KeyGroups overrides the number in an export's first line, or the default.
	KeyGroups int
	Scratch   workcopy.Scratch
}

// Import reads lines into a new copy, which the caller closes. An error names its line.
func Import(ctx context.Context, r io.Reader, options Options) (*workcopy.Copy, error) {
	im := &importer{options: options, codecs: map[*catalog.State]*codecs{}}
	err := im.readAll(ctx, r)
	if err == nil {
		err = im.finish()
	}
	if err == nil {
		return im.copy, nil
	}
	if im.copy != nil {
		err = errors.Join(err, im.copy.Close())
	}
	return nil, err
}

type importer struct {
	options Options
	// copy is made at the first line, which may say how many key groups there are.
	copy   *workcopy.Copy
	codecs map[*catalog.State]*codecs
	// header is nil unless the input is an export, which must have its end.
	header *headerLine
	end    *endLine
	// counts has the checks that no line of some sort is missing.
	counts []func() error
	lines  int
	entry  workcopy.Entry
}

func (im *importer) readAll(ctx context.Context, r io.Reader) error {
	lines := bufio.NewScanner(transform.NewReader(bufio.NewReaderSize(r, bufferSize), unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, bufferSize), MaxLineSize)
	lines.Split(splitLines())
	for lines.Scan() {
		im.lines++
		// After a failed read the scanner still hands over the piece of a line that it has.
		if err := cmp.Or(ctx.Err(), lines.Err()); err != nil {
			return fmt.Errorf("line %d: %w", im.lines, err)
		}
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := im.read(ctx, line); err != nil {
				return fmt.Errorf("line %d: %w", im.lines, err)
			}
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than the limit of %d MiB", im.lines+1, MaxLineSize>>20)
	} else if err != nil {
		return fmt.Errorf("line %d: %w", im.lines+1, err)
	}
	return nil
}

// splitLines is bufio.ScanLines, but does not search a long line again after each short read.
func splitLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}

func (im *importer) read(ctx context.Context, text []byte) error {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return errors.New("it is not UTF-8 text; save the file as UTF-8")
	}
	if text[0] != '{' {
		return errors.New("expected a JSON object; JSON Lines has one whole object on each line, with no array around them and no comments")
	}
	// Nearly every line is an entry, so that is tried first.
	var entry entryLine
	entryErr := decode(text, &entry)
	if entryErr == nil {
		return im.insert(&entry)
	}
	var typed struct{ Type, Kind *string }
	if json.Unmarshal(text, &typed) != nil || typed.Type == nil && typed.Kind == nil {
		return entryErr
	} else if typed.Type == nil {
		return errors.New(`a line that declares a state needs "type":"state"`)
	}
	switch strings.ToLower(*typed.Type) {
	case headerType:
		return im.begin(text)
	case operatorType:
		return handle(text, im.addOperator)
	case taskType:
		return handle(text, im.setTask)
	case stateType:
		return handle(text, func(line *stateLine) error { return im.declare(ctx, line) })
	case endType:
		im.end = &endLine{}
		return decode(text, im.end)
	}
	return fmt.Errorf("unknown type %.40q: a line is an entry, which has none, or of type %q, %q or %q", *typed.Type, stateType, operatorType, taskType)
}

func handle[L any](text []byte, use func(*L) error) error {
	var line L
	if err := decode(text, &line); err != nil {
		return err
	}
	return use(&line)
}

// decode refuses what it does not understand, since a mistyped field would be lost.
func decode[L any](text []byte, line *L) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(line)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%q cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the object does not end on this line: the file is cut short, or indented (jq -c puts each object on one line)")
	case decoder.InputOffset() < int64(len(text)):
		return fmt.Errorf("%.20q follows the object; each object needs a line of its own, ended by LF or CRLF", text[decoder.InputOffset():])
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

func (im *importer) begin(text []byte) error {
	var format struct{ Version integer }
	if json.Unmarshal(text, &format) == nil && format.Version > formatVersion {
		return fmt.Errorf("export version %d (this release reads up to %d): %w", format.Version, formatVersion, ref.ErrNewerFormat)
	}
	if im.copy != nil {
		return fmt.Errorf("a line of type %q must be the first, and the only one", headerType)
	}
	im.header = &headerLine{}
	if err := decode(text, im.header); err != nil {
		return err
	}
	if im.header.ID < 0 {
		return errors.New("the checkpoint's number is negative")
	}
	if err := im.start(int(im.header.KeyGroups)); err != nil {
		return err
	}
	c := im.copy
	c.ID, c.Lineage = cmp.Or(ref.CheckpointID(im.header.ID), c.ID), cmp.Or(ref.Lineage(im.header.Lineage), c.Lineage)
	c.Time, c.Unaligned = cmp.Or(im.header.Time.Time, c.Time), im.header.Unaligned
	return nil
}

// start makes the copy, unless there is one.
func (im *importer) start(keyGroups int) error {
	if im.copy != nil {
		return nil
	}
	c, err := workcopy.New(cmp.Or(im.options.KeyGroups, keyGroups), im.options.Scratch)
	if err == nil {
		im.copy = c
	}
	return err
}

func (im *importer) finish() error {
	if im.copy == nil {
		return errors.New("the input has no lines that declare a state")
	}
	if err := im.checkWhole(); err != nil {
		return err
	}
	if im.header != nil && int(im.header.KeyGroups) != im.copy.KeyGroups() {
		for _, o := range im.copy.Operators() {
			o.KeysMoved()
		}
	}
	return checkTasks(im.copy)
}
