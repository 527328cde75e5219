package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// Each key is in windowOverlap windows at once, and gets recordsPerSlide records
// before they slide. A record overwrites all of its key's windows.
const (
	windowOverlap       = 4
	recordsPerSlide     = 2
	checkpointsPerSlide = 8
	windowEntryBytes    = 8 + 8 + workload.BlobSize
)

// BenchmarkSlidingWindow is what storage holds, as a multiple of the live keys and
// values, under a load that keeps overwriting and purging values that do not
// compress. The log-size trigger is half of the live state. The multiple has
// levelled off if its medians over the four quarters of the run stop rising.
//
// "stored" is every object at the location, with bases on their way in and out.
// "checkpoint" is only what the latest checkpoint names, and "base" the latest base.
func BenchmarkSlidingWindow(b *testing.B) {
	keys, slides := sized(20_000, 250_000), sized[int64](24, 48)
	liveBytes := int64(keys) * windowOverlap * windowEntryBytes
	b.Run(fmt.Sprintf("live=%dMB", liveBytes/1e6), func(b *testing.B) {
		var stored, named, base []float64
		for b.Loop() {
			stored, named, base = nil, nil, nil
			options := trial.Options(b.TempDir(), 0)
			options.Materialize = cairn.MaterializePolicy{LogBytes: liveBytes / 2}
			slideWindows(b, options, keys, slides, func(stats cairn.Stats) {
				stored = append(stored, float64(storedBytes(b, options.Location))/float64(liveBytes))
				named = append(named, float64(stats.Checkpoints.Last.Bytes)/float64(liveBytes))
				base = append(base, float64(stats.Materializer.BaseBytes)/float64(liveBytes))
			})
		}
		omitTimePerOp(b)
		for q := range 4 {
			b.ReportMetric(trial.Median(stored[q*len(stored)/4:(q+1)*len(stored)/4]), fmt.Sprintf("stored-q%d/live", q+1))
		}
		b.ReportMetric(slices.Max(stored), "stored-max/live")
		b.ReportMetric(trial.Median(named), "checkpoint-p50/live")
		b.ReportMetric(slices.Max(named), "checkpoint-max/live")
		b.ReportMetric(trial.Median(base), "base-p50/live")
	})
}

// slideWindows keeps the number of live entries constant from the end of the first slide's first pass.
func slideWindows(b *testing.B, options cairn.Options, keys int, slides int64, checkpointed func(cairn.Stats)) {
	store, err := cairn.Open(b.Context(), options)
	must(b, err)
	defer func() { must(b, store.Close()) }()
	windows, err := state.NewValue(store, "windows", state.Namespaced(codec.Int, codec.Int64), codec.Bytes)
	must(b, err)

	source := rand.NewChaCha8([32]byte{})
	value, records := make([]byte, workload.BlobSize), 0
	record := func(key int, oldest int64, purge bool) (err error) {
		if purge {
			err = windows.Clear(state.In(key, oldest-1))
		}
		for window := oldest; window < oldest+windowOverlap && err == nil; window++ {
			_, _ = source.Read(value) // never fails
			err = windows.Set(state.In(key, window), value)
		}
		return err
	}
	for pass := range slides * recordsPerSlide {
		for _, key := range rand.New(source).Perm(keys) {
			if err := record(key, pass/recordsPerSlide, pass%recordsPerSlide == 0); err != nil {
				b.Fatal(err)
			}
			if records++; records%(keys*recordsPerSlide/checkpointsPerSlide) == 0 {
				pending, err := store.Checkpoint(b.Context())
				must(b, err)
				_, err = pending.Wait(b.Context())
				must(b, err)
				checkpointed(store.Stats())
			}
		}
	}

	live := 0
	for _, err := range windows.Keys() {
		must(b, err)
		live++
	}
	if live != keys*windowOverlap {
		b.Fatalf("%d entries are live, want %d", live, keys*windowOverlap)
	}
}

func storedBytes(b *testing.B, location string) (total int64) {
	dir, err := storage.NewDir(location)
	must(b, err)
	entries, err := dir.List(b.Context(), "")
	must(b, err)
	for _, entry := range entries {
		total += entry.Size
	}
	return total
}
