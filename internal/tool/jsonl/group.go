package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
)

// The export of a Kafka group is a groupLine, and then that of each partition
// in turn, with "partition" as the first field of every line.
type groupLine struct {
	Type       string  `json:"type"`
	Partitions integer `json:"partitions"`
}

const (
	groupType = "group"
	// startSize is more than a groupLine or a line's first field takes.
	startSize = 128
)

var partitionField = regexp.MustCompile(`^\s*\{\s*"partition"\s*:\s*(\d{1,9})\s*,`)

// WriteGroup begins the export of a group.
func WriteGroup(w io.Writer, partitions int32) error {
	return json.NewEncoder(w).Encode(groupLine{groupType, integer(partitions)})
}

// PartitionWriter returns a writer for the export of one partition of a group.
func PartitionWriter(w io.Writer, partition int32) io.Writer {
	return &partitionWriter{out: w, start: fmt.Appendf(nil, `{"partition":%d,`, partition)}
}

type partitionWriter struct {
	out           io.Writer
	start, buffer []byte
	midLine       bool
}

func (w *partitionWriter) Write(data []byte) (int, error) {
	w.buffer = w.buffer[:0]
	for line := range bytes.Lines(data) {
		if !w.midLine {
			w.buffer, line = append(w.buffer, w.start...), line[len("{"):]
		}
		w.buffer, w.midLine = append(w.buffer, line...), !bytes.HasSuffix(line, []byte("\n"))
	}
	_, err := w.out.Write(w.buffer)
	return len(data), err
}

// ReadGroup takes the first line of a group's export, and returns its number of
// partitions. Of any other input it takes nothing, and returns 0.
func ReadGroup(r *bufio.Reader) (partitions int32, err error) {
	start, _ := r.Peek(startSize) // whoever reads on meets the error
	text, _, _ := bytes.Cut(start, []byte("\n"))
	var line groupLine
	if decode(text, &line) != nil || line.Type != groupType {
		return 0, nil
	}
	if line.Partitions < 1 || line.Partitions != integer(int32(line.Partitions)) {
		return 0, fmt.Errorf("line 1: a group cannot have %d partitions", line.Partitions)
	}
	_, err = r.Discard(min(len(text)+1, len(start)))
	return int32(line.Partitions), err
}

// PartitionReader returns the lines of one partition, which must be next in r, as Import wants them.
// It ends at the first line of the one after it. A line that names no partition belongs with those before it.
func PartitionReader(r *bufio.Reader, partition, partitions int32) io.Reader {
	return &partitionReader{in: r, partition: partition, partitions: partitions}
}

type partitionReader struct {
	in                    *bufio.Reader
	partition, partitions int32
	// rest is what is left of a piece of a line. It lies in the buffer of in.
	rest           []byte
	begun, midLine bool
}

func (r *partitionReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		if len(r.rest) == 0 {
			err = r.next()
		}
		copied := copy(p[n:], r.rest)
		n, r.rest = n+copied, r.rest[copied:]
	}
	if errors.Is(err, io.EOF) && !r.begun {
		err = errors.New("the input has no line for it")
	}
	return n, err
}

func (r *partitionReader) next() (err error) {
	if !r.midLine {
		start, _ := r.in.Peek(startSize)
		start, _, _ = bytes.Cut(start, []byte("\n"))
		if field := partitionField.FindSubmatch(start); field != nil {
			switch number, _ := strconv.Atoi(string(field[1])); {
			case int32(number) == r.partition+1 && int32(number) < r.partitions:
				return io.EOF
			case int32(number) != r.partition:
				return fmt.Errorf("a line of partition %d follows, but the %d partitions must come one after another", number, r.partitions)
			}
			r.rest, r.begun, r.midLine = []byte("{"), true, true
			_, err = r.in.Discard(len(field[0]))
			return err
		}
	}
	r.rest, err = r.in.ReadSlice('\n')
	if r.midLine = errors.Is(err, bufio.ErrBufferFull); r.midLine || len(r.rest) > 0 && errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
