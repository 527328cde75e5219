package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

// backendOrder and workloadOrder are the order of the tables and the chart.
var (
	backendOrder  = []string{trial.Cairn, trial.Pebble, trial.FlinkChangelog, trial.FlinkHeap}
	workloadOrder = slices.Insert(workload.Names(), 1, countPaced)
)

// readResults reports each line that -json saved in a file.
func readResults(path string, report func(trial.Result) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// PowerShell's redirection writes a byte-order mark, and UTF-16.
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	found := false
	for number := 1; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		result, err := parseResult(lines.Bytes())
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", path, number, err)
		}
		if err := report(result); err != nil {
			return err
		}
		found = true
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if !found {
		return fmt.Errorf("%s holds no results", path)
	}
	return nil
}

func parseResult(line []byte) (r trial.Result, err error) {
	if err := json.Unmarshal(line, &r); err != nil {
		return r, fmt.Errorf("not a line of -json: %w", err)
	}
	switch {
	case !slices.Contains(workloadOrder, r.Workload):
		err = fmt.Errorf("workload %q is none of %s", r.Workload, strings.Join(workloadOrder, ", "))
	case !slices.Contains(backendOrder, r.Backend):
		err = fmt.Errorf("backend %q is none of %s", r.Backend, strings.Join(backendOrder, ", "))
	case r.OpsPerSecond <= 0:
		err = fmt.Errorf("ops_per_s is %v, and must be positive", r.OpsPerSecond)
	}
	return r, err
}

// metric is one figure of a result, which is 0 if it was not measured.
type metric struct {
	name string
	of   func(trial.Result) float64
}

var (
	throughput    = metric{"ops/s", func(r trial.Result) float64 { return r.OpsPerSecond }}
	checkpointP50 = metric{"checkpoint median ms", func(r trial.Result) float64 { return r.CheckpointP50Ms }}
	checkpointMax = metric{"checkpoint max ms", func(r trial.Result) float64 { return r.CheckpointMaxMs }}
	restoreTime   = metric{"restore ms", func(r trial.Result) float64 { return r.RestoreMs }}
	pauseP99      = metric{"pause p99 µs", func(r trial.Result) float64 { return r.PauseP99Us }}
	longestWrite  = metric{"longest write ms", func(r trial.Result) float64 { return r.LongestWriteMs }}
	peakRSS       = metric{"peak RSS MiB", func(r trial.Result) float64 { return float64(r.PeakRSSBytes) / (1 << 20) }}
)

// runs holds the results of each turn.
type runs map[turn][]trial.Result

func group(results []trial.Result) runs {
	grouped := runs{}
	for _, r := range results {
		t := turn{r.Workload, r.Backend}
		grouped[t] = append(grouped[t], r)
	}
	return grouped
}

// values returns a figure from each run that measured it.
func (r runs) values(t turn, m metric) (values []float64) {
	for _, result := range r[t] {
		if value := m.of(result); value > 0 {
			values = append(values, value)
		}
	}
	return values
}

// median is 0 if no run measured the figure.
func (r runs) median(t turn, m metric) float64 { return trial.Median(r.values(t, m)) }
