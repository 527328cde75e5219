package bench

import (
	"fmt"
	"testing"

	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

// BenchmarkWorkload runs each workload as the comparison does.
// Allocations are the whole process's, background work included.
func BenchmarkWorkload(b *testing.B) {
	for _, w := range workload.All() {
		b.Run(w.Name, func(b *testing.B) {
			var result trial.Result
			for b.Loop() {
				result = runCairn(b, w, trial.CheckpointEvery, 0)
			}
			b.ReportAllocs()
			b.ReportMetric(1e9/result.OpsPerSecond, "ns/op")
			b.ReportMetric(result.OpsPerSecond, "ops/s")
			b.ReportMetric(result.AllocBytesPerOp, "B/op")
			b.ReportMetric(result.AllocsPerOp, "allocs/op")
			b.ReportMetric(1000*result.AllocsPerOp, "allocs/kop") // allocs/op is rounded down
			reportLatencies(b, result)
		})
	}
}

// BenchmarkCheckpointCost is the share of throughput that a checkpoint each second takes, against none.
func BenchmarkCheckpointCost(b *testing.B) {
	for _, w := range sized([]workload.Workload{workload.Count}, workload.All()) {
		if w.ReadOnly || w.Prefetch {
			continue
		}
		b.Run(w.Name, func(b *testing.B) {
			var with, without float64
			for b.Loop() {
				without = runCairn(b, w, 0, 0).OpsPerSecond
				with = runCairn(b, w, trial.CheckpointEvery, 0).OpsPerSecond
			}
			omitTimePerOp(b)
			b.ReportMetric(without, "never-ops/s")
			b.ReportMetric(with, "each-second-ops/s")
			b.ReportMetric(100*(1-with/without), "cost-%")
		})
	}
}

// BenchmarkStateSize writes at one rate to states of different sizes. Memory,
// checkpoint time and pause should not follow the size.
func BenchmarkStateSize(b *testing.B) {
	const writesPerSecond = 5000
	for _, megabytes := range sized([]int64{100}, []int64{1000, 10_000}) {
		runIsolated(b, fmt.Sprintf("size=%dMB", megabytes), func(b *testing.B) {
			benchmarkMemory(b, blobsOf(megabytes), writesPerSecond)
		})
	}
}

// BenchmarkPendingTimers is the memory that many timers take, while they are set and fire at full speed.
func BenchmarkPendingTimers(b *testing.B) {
	millions := sized[int64](2, 50)
	runIsolated(b, fmt.Sprintf("timers=%dM", millions), func(b *testing.B) {
		benchmarkMemory(b, workload.PendingTimers.WithKeys(millions*1e6), 0)
	})
}

func benchmarkMemory(b *testing.B, w workload.Workload, rate float64) {
	var result trial.Result
	for b.Loop() {
		result = runCairn(b, w, trial.CheckpointEvery, rate)
	}
	omitTimePerOp(b)
	b.ReportMetric(result.OpsPerSecond, "ops/s")
	b.ReportMetric(trial.Memory>>20, "budget-MiB")
	reportPeakRSS(b, result.PeakRSSBytes)
	reportLatencies(b, result)
}
