package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

var (
	long    = flag.Bool("long", false, "run the benchmarks at full size, which needs 40 GB of disk")
	seconds = flag.Int("seconds", 0, "length of each timed part (default 3, or 20 with -long)")
)

// sized chooses by -long.
func sized[T any](quick, full T) T {
	if *long {
		return full
	}
	return quick
}

func timedPart() time.Duration {
	if *seconds > 0 {
		return time.Duration(*seconds) * time.Second
	}
	return sized(3*time.Second, 20*time.Second)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// blobsOf returns large-uniform over so many megabytes of keys and values.
func blobsOf(megabytes int64) workload.Workload {
	return workload.LargeUniform.WithKeys(megabytes * 1e6 / (8 + workload.BlobSize))
}

// runCairn is one whole trial. Its files go at once, since they may be large.
func runCairn(b *testing.B, w workload.Workload, checkpointEvery time.Duration, rate float64) trial.Result {
	b.Helper()
	dir := b.TempDir()
	result, err := trial.RunCairn(b.Context(), w, trial.Settings{
		Dir: dir, WarmUp: trial.WarmUp, Duration: timedPart(), CheckpointEvery: checkpointEvery, Rate: rate,
	})
	must(b, err)
	must(b, os.RemoveAll(dir))
	return result
}

// loaded returns a session that has loaded its keys, and is closed with the benchmark.
func loaded(b *testing.B, w workload.Workload, options cairn.Options) *trial.Session {
	b.Helper()
	session, err := trial.Open(b.Context(), w, options)
	must(b, err)
	b.Cleanup(func() { must(b, session.Store.Close()) })
	must(b, session.Load(b.Context()))
	return session
}

// omitTimePerOp is for a benchmark whose loop is a whole run, set-up included.
func omitTimePerOp(b *testing.B) { b.ReportMetric(0, "ns/op") }

func reportLatencies(b *testing.B, result trial.Result) {
	b.ReportMetric(result.PauseP99Us, "pause-p99-us")
	b.ReportMetric(result.CheckpointP50Ms, "checkpoint-p50-ms")
	b.ReportMetric(result.CheckpointMaxMs, "checkpoint-max-ms")
	b.ReportMetric(result.RestoreMs, "restore-ms")
}

func reportPeakRSS(b *testing.B, bytes int64) {
	if bytes > 0 {
		b.ReportMetric(float64(bytes)/(1<<20), "peak-RSS-MiB")
	}
}

const isolatedVariable = "CAIRN_BENCH_ISOLATED"

// runIsolated is b.Run in a process of its own, so that the peak memory is that benchmark's alone.
func runIsolated(b *testing.B, name string, benchmark func(*testing.B)) {
	if os.Getenv(isolatedVariable) != "" {
		b.Run(name, benchmark)
		return
	}
	b.Run(name, func(b *testing.B) {
		self, err := os.Executable()
		must(b, err)
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(b.Name()), "/", "$/^") + "$"
		for b.Loop() {
			child := exec.CommandContext(b.Context(), self, "-test.run=^$", "-test.bench="+pattern,
				fmt.Sprint("-long=", *long), fmt.Sprint("-seconds=", *seconds))
			child.Env = append(os.Environ(), isolatedVariable+"=1")
			output, err := child.CombinedOutput()
			_, line, found := strings.Cut(string(output), b.Name())
			if err != nil || !found {
				b.Fatalf("%v\n%s", err, output)
			}
			omitTimePerOp(b)
			for _, metric := range metricPattern.FindAllStringSubmatch(line, -1) {
				value, err := strconv.ParseFloat(metric[1], 64)
				must(b, err)
				b.ReportMetric(value, metric[2])
			}
		}
	})
}

// metricPattern matches a value and its unit in a benchmark's line.
var metricPattern = regexp.MustCompile(`\t *([0-9.]+) ([^\s]+)`)
