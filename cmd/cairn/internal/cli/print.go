package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

// plainWriter escapes whatever a terminal would obey, in a way that keeps JSON
// the same JSON. It passes on whole lines, so that no character is split.
type plainWriter struct {
	out     io.Writer
	pending []byte
	// err is the first failure, after which nothing is written.
	err error
}

func (w *plainWriter) Write(data []byte) (int, error) {
	end := bytes.LastIndexByte(data, '\n') + 1
	if end > 0 && w.err == nil {
		var plain []byte
		for _, r := range string(w.pending) + string(data[:end]) {
			if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
				plain = fmt.Appendf(plain, `\u%04x`, r)
			} else {
				plain = append(plain, string(r)...)
			}
		}
		_, w.err = w.out.Write(plain)
		w.pending = w.pending[:0]
	}
	if w.err != nil {
		return 0, w.err
	}
	w.pending = append(w.pending, data[end:]...)
	return len(data), nil
}

// report prints a result as JSON, or else as text, whose tabs make columns.
func report[T any](a *app, asJSON bool, result T, asText func(io.Writer, T)) error {
	a.progress.clear()
	if asJSON {
		encoder := json.NewEncoder(a.reports)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	columns := tabwriter.NewWriter(a.reports, 0, 0, 2, ' ', 0)
	asText(columns, result)
	return columns.Flush()
}

// showName quotes a name unless it is one printable word, so that it cannot pass for part of the layout.
func showName(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name || strings.Contains(name, " ") {
		return quoted
	}
	return name
}

func showSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func showTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func showAge(seconds *float64) string {
	if seconds == nil {
		return "-"
	}
	return time.Duration(*seconds * float64(time.Second)).Round(time.Second).String()
}
