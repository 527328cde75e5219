package main

import (
	"fmt"

	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
)

// target bounds the ratio of Cairn's median to another backend's: from below for
// throughput, and from above for a time.
type target struct {
	metric  metric
	against string
	ratio   float64
}

// speedUps is the throughput to reach, as a multiple of that of Flink's changelog backend.
var speedUps = map[string]float64{
	"count":     15,
	"value-get": 8, "value-put": 8,
	"map-put": 4, "map-scan": 4, "timers": 4,
	"list-append": 4, "large-skewed": 3,
	"large-uniform": 1.2, "large-uniform-prefetch": 1.5,
	"profile": 6, "sessions": 6, "window": 5, "dedupe": 4, "join": 4, "queue": 20,
	"dedupe-x10": 2, "window-x10": 2, "join-x10": 2,
}

// limits are what Cairn's own figures must stay under, on every workload.
var limits = []struct {
	metric metric
	below  float64
}{{pauseP99, 1000}, {longestWrite, 100}, {peakRSS, trial.Memory >> 20 * 5 / 4}}

func targetsOf(name string) []target {
	if name == countPaced {
		return []target{{checkpointP50, trial.FlinkChangelog, 1.0 / 4}}
	}
	targets := []target{{throughput, trial.FlinkChangelog, speedUps[name]}}
	if name == workload.Count.Name {
		targets = append(targets, target{throughput, trial.FlinkHeap, 1})
	}
	if w, _ := workload.Find(name); w.Shape == workload.Jobs || w.ReadOnly || w.Prefetch {
		targets = append(targets, target{checkpointMax, trial.FlinkChangelog, 1})
	} else {
		targets = append(targets, target{checkpointP50, trial.FlinkChangelog, 1}, target{checkpointMax, trial.FlinkChangelog, 1.0 / 3})
	}
	if name == workload.Count.Name || name == workload.LargeUniform.Name {
		targets = append(targets, target{restoreTime, trial.FlinkChangelog, 1.0 / 2})
	}
	return targets
}

// judge reports whether a ratio meets the target, and the target in words.
func (t target) judge(ratio float64) (met bool, bound string) {
	if t.metric.name == throughput.name {
		return ratio >= t.ratio, fmt.Sprintf("≥ %.3g×", t.ratio)
	}
	return ratio <= t.ratio, fmt.Sprintf("≤ %.2g×", t.ratio)
}
