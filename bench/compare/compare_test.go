package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if _, isChild := os.LookupEnv(requestVariable); isChild {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sandbox hides any Flink, and fails the test if a scratch file is left.
func sandbox(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("FLINK_LIB", "")
	t.Setenv("TMPDIR", scratch)
	t.Cleanup(func() {
		if left, err := os.ReadDir(scratch); len(left) > 0 || err != nil {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
}

func TestWithoutFlinkRunsTheRest(t *testing.T) {
	profiles := t.TempDir()
	sandbox(t)
	var stdout, stderr bytes.Buffer
	args := append(strings.Fields("-workload count -seconds 1 -runs 1 -keys 500 -warmup 0 -json -cpuprofile"), profiles)
	must(t, run(t.Context(), args, &stdout, &stderr))
	if !strings.Contains(stderr.String(), "FLINK_LIB is not set") {
		t.Errorf("no word of Flink in %q", &stderr)
	}
	var backends []string
	for line := range bytes.Lines(stdout.Bytes()) {
		result, err := parseResult(line)
		must(t, err)
		backends = append(backends, result.Backend)
	}
	if !slices.Equal(backends, []string{"cairn", "pebble"}) {
		t.Errorf("got %s", &stdout)
	}
	_, err := os.Stat(filepath.Join(profiles, "count-cairn-1.pprof"))
	must(t, err)
}

// interrupter cancels at the first line of progress.
type interrupter func()

func (i interrupter) Write(p []byte) (int, error) {
	i()
	return len(p), nil
}

func TestInterruptLeavesNoFiles(t *testing.T) {
	sandbox(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := run(ctx, []string{"-backends", "cairn"}, io.Discard, interrupter(cancel)); err == nil {
		t.Error("the run went on")
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	sandbox(t)
	for args, want := range map[string]string{
		"-backends cairn,flink": "set FLINK_LIB",
		"-backends rocks":       `unknown backend "rocks"`,
		"-workload count,sum":   `unknown workload "sum"`,
		"-seconds 0":            "at least 1",
		"count":                 "unexpected argument",
		"-from main.go":         "main.go, line 1",
		"-from " + os.DevNull:   "no results",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}

func TestBackendsTakeTurnsAndThePacedRunFollowsFlink(t *testing.T) {
	t.Setenv("FLINK_LIB", "somewhere")
	c, err := parse([]string{"-workload", "count,large-uniform,large-uniform-prefetch"}, io.Discard)
	must(t, err)
	want := []turn{
		{"count", "pebble"}, {"count", "flink-changelog"}, {"count", "cairn"}, {"count", "flink-heap"}, {"count-paced", "cairn"},
		{"large-uniform", "pebble"}, {"large-uniform", "flink-changelog"}, {"large-uniform", "cairn"}, {"large-uniform-prefetch", "cairn"},
	}
	if got := plan(c, 1); !slices.Equal(got, want) {
		t.Errorf("the second round is %v", got)
	}
}

// saved has made-up figures.
const saved = `{"workload":"count","backend":"cairn","ops_per_s":1000,"checkpoints":3,"checkpoint_p50_ms":0.25,"checkpoint_max_ms":40,"restore_ms":50,"pause_p99_us":30}
{"workload":"count","backend":"cairn","ops_per_s":9000,"checkpoints":3}
{"workload":"count","backend":"cairn","ops_per_s":2000,"checkpoints":3}
{"workload":"count","backend":"flink-changelog","ops_per_s":100,"checkpoints":3,"checkpoint_p50_ms":10,"checkpoint_max_ms":100,"restore_ms":1000}
{"workload":"count","backend":"flink-heap","ops_per_s":4000,"checkpoints":3}
{"workload":"count-paced","backend":"cairn","ops_per_s":100,"checkpoints":3,"checkpoint_p50_ms":3,"pause_p99_us":1500}
`

func fromSaved(t *testing.T, content string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "results.jsonl")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	var stdout strings.Builder
	must(t, run(t.Context(), append(args, "-from", path), &stdout, io.Discard))
	return stdout.String()
}

func TestTablesJudgeTheMedians(t *testing.T) {
	tables := fromSaved(t, saved)
	for _, want := range []string{
		"count ops/s 2,000 flink-changelog 100 20× ≥ 15× ok",
		"count ops/s 2,000 flink-heap 4,000 0.5× ≥ 1× MISS",
		"count checkpoint median ms 0.25 flink-changelog 10 0.025× ≤ 1× ok",
		"count checkpoint max ms 40 flink-changelog 100 0.4× ≤ 0.33× MISS",
		"count restore ms 50 flink-changelog 1,000 0.05× ≤ 0.5× ok",
		"count-paced checkpoint median ms 3 flink-changelog 10 0.3× ≤ 0.25× MISS",
		"count-paced pause p99 µs 1,500 - - - < 1,000 MISS",
		"Missed 4 of the 8",
	} {
		if !strings.Contains(strings.Join(strings.Fields(tables), " "), want) {
			t.Errorf("no %q in\n%s", want, tables)
		}
	}
	if windows := fromSaved(t, "\uFEFF"+strings.ReplaceAll(saved, "\n", "\r\n\r\n")); windows != tables {
		t.Errorf("with a BOM, CRLF and blank lines:\n%s", windows)
	}
}

func TestJSONKeepsItsFieldNames(t *testing.T) {
	if got := fromSaved(t, saved, "-json"); got != saved {
		t.Errorf("got\n%s", got)
	}
}

func TestChartHasABarToScaleForEachBackend(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chart.svg")
	fromSaved(t, saved, "-svg", path)
	data, err := os.ReadFile(path)
	must(t, err)
	var svg struct {
		Rects []struct {
			Width int `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	must(t, xml.Unmarshal(data, &svg))
	var widths []int
	for _, rect := range svg.Rects {
		widths = append(widths, rect.Width)
	}
	// Three entries of the legend come first.
	if len(widths) != 6 || !slices.Equal(widths[3:], []int{longestBar / 2, longestBar / 40, longestBar}) {
		t.Errorf("widths %v in\n%s", widths, data)
	}
}

func TestAResultIsFoundAmongLogLines(t *testing.T) {
	const result = `{"workload":"timers"}`
	if line, err := lastObject([]byte("starting\n" + result + "\nERROR {x}\n\tat java.base/Thread.run\n")); string(line) != result {
		t.Errorf("got %q, %v", line, err)
	}
	if line, err := lastObject([]byte("ERROR\n")); err == nil {
		t.Errorf("got %q from a log alone", line)
	}
}
