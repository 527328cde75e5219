// Package trial measures one run of one workload, on Cairn or on plain Pebble.
package trial

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/cairn-state/cairn/bench/internal/workload"
)

// The backends, as results name them.
const (
	Cairn          = "cairn"
	Pebble         = "pebble"
	FlinkChangelog = "flink-changelog"
	FlinkHeap      = "flink-heap"
)

// The settings that are the same as the peer's.
const (
	Memory           = 256 << 20
	KeyGroups        = 128
	WarmUp           = 5 * time.Second
	CheckpointEvery  = time.Second
	MaterializeEvery = 10 * time.Second
)

// Settings describes one run.
type Settings struct {
	// Dir is an empty directory for all of the run's files, which the caller removes.
	Dir              string
	WarmUp, Duration time.Duration
	// Rate holds the operations after the load to so many a second. At 0 they run at full speed.
	Rate float64
	// CheckpointEvery is 0 for no checkpoint but the final one.
	CheckpointEvery time.Duration
	// Profile, if set, begins the paths of CPU profiles of the timed part and of the restore.
	Profile string
}

// Result is one line of the comparison. Its first seven fields are the peer's.
// What a backend does not measure is left out.
type Result struct {
	Workload        string  `json:"workload"`
	Backend         string  `json:"backend"`
	OpsPerSecond    float64 `json:"ops_per_s"`
	Checkpoints     int     `json:"checkpoints"`
	CheckpointP50Ms float64 `json:"checkpoint_p50_ms,omitzero"`
	CheckpointMaxMs float64 `json:"checkpoint_max_ms,omitzero"`
	RestoreMs       float64 `json:"restore_ms,omitzero"`

	// PauseP99Us is of the calls that took a cut. With under 100 cuts it is the longest.
	PauseP99Us float64 `json:"pause_p99_us,omitzero"`
	// LongestWriteMs is the slowest hundred operations or timers in a row, which bounds the wait of any one write.
	LongestWriteMs float64 `json:"longest_write_ms,omitzero"`
	// PeakRSSBytes is the whole process's, up to the end of the timed part.
	PeakRSSBytes int64 `json:"peak_rss_bytes,omitzero"`
	// AllocsPerOp and AllocBytesPerOp include those of background work.
	AllocsPerOp     float64 `json:"allocs_per_op,omitzero"`
	AllocBytesPerOp float64 `json:"alloc_bytes_per_op,omitzero"`
	// PacedOpsPerSecond is Settings.Rate.
	PacedOpsPerSecond float64 `json:"paced_ops_per_s,omitzero"`
}

// Loop is the goroutine that owns a backend: ticks, and between them whatever is due.
type Loop struct {
	*workload.Runner
	// due may be nil. When it fires, serve is called.
	due   <-chan struct{}
	serve func() error
}

// Step serves what is due, and takes one tick.
func (l *Loop) Step(ctx context.Context) error {
	if err := cmp.Or(l.serveIfDue(), ctx.Err()); err != nil {
		return err
	}
	return l.Tick()
}

func (l *Loop) serveIfDue() error {
	select {
	case <-l.due:
		return l.serve()
	default:
		return nil
	}
}

// Load takes the steps that come before the first operation.
func (l *Loop) Load(ctx context.Context) error {
	for !l.Loaded() {
		if err := l.Step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Run operates for a time, at a rate as in Settings.
func (l *Loop) Run(ctx context.Context, duration time.Duration, rate float64) error {
	start, first := time.Now(), l.Steps
	for time.Since(start) < duration {
		if err := l.Step(ctx); err != nil {
			return err
		}
		if rate > 0 {
			earned := time.Duration(float64(l.Steps-first) / rate * float64(time.Second))
			if err := l.idle(earned - time.Since(start)); err != nil {
				return err
			}
		}
	}
	return nil
}

// idle waits as an engine does for its next record: ready to cut.
func (l *Loop) idle(duration time.Duration) error {
	if duration <= 0 {
		return nil
	}
	for over := time.After(duration); ; {
		select {
		case <-over:
			return nil
		case <-l.due:
			if err := l.serve(); err != nil {
				return err
			}
		}
	}
}

// window is the timed part of a run.
type window struct{ start, end time.Time }

func (w window) contains(t time.Time) bool { return !t.Before(w.start) && t.Before(w.end) }

// measure loads, warms up and times the workload.
func (l *Loop) measure(ctx context.Context, s Settings, result *Result) (timed window, err error) {
	if err := l.Load(ctx); err != nil {
		return timed, err
	}
	if err := l.Run(ctx, s.WarmUp, s.Rate); err != nil {
		return timed, err
	}
	var before, after runtime.MemStats
	first := l.Steps
	l.LongestLap = 0
	err = profile(s.Profile, ".pprof", func() error {
		runtime.ReadMemStats(&before)
		timed.start = time.Now()
		err := l.Run(ctx, s.Duration, s.Rate)
		timed.end = time.Now()
		runtime.ReadMemStats(&after)
		return err
	})
	ops := float64(l.Steps - first)
	result.OpsPerSecond = ops / timed.end.Sub(timed.start).Seconds()
	result.AllocsPerOp = float64(after.Mallocs-before.Mallocs) / ops
	result.AllocBytesPerOp = float64(after.TotalAlloc-before.TotalAlloc) / ops
	result.LongestWriteMs = Millis(l.LongestLap)
	result.PacedOpsPerSecond, result.PeakRSSBytes = s.Rate, PeakRSS()
	return timed, err
}

// profile calls work, under the CPU profiler unless prefix is empty.
func profile(prefix, suffix string, work func() error) (err error) {
	if prefix == "" {
		return work()
	}
	file, err := os.Create(prefix + suffix)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return work()
}
