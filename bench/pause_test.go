package bench

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/storage"
)

// cutEvery is short, so that there are enough cuts for a percentile.
const cutEvery = 50 * time.Millisecond

// BenchmarkPause is how long the owner is held up while it runs count at full
// speed. A pause is a call that takes a cut. A tick is a hundred operations and
// any cut before them, so it also shows waits that no cut accounts for.
func BenchmarkPause(b *testing.B) {
	b.Run("cut", func(b *testing.B) {
		options := trial.Options(b.TempDir(), cutEvery)
		options.Materialize.Every = time.Hour
		timePauses(b, loaded(b, workload.Count, options), func() {})
	})

	b.Run("materialization", func(b *testing.B) {
		options := trial.Options(b.TempDir(), cutEvery)
		options.Materialize.Every = time.Millisecond // each as soon as the guard lets it
		session := loaded(b, workload.Count, options)
		before := session.Store.Stats().Materializer.Materializations
		timePauses(b, session, func() {})
		runs := session.Store.Stats().Materializer.Materializations - before
		if runs == 0 {
			b.Fatal("no materialization ended in the timed part; raise -seconds")
		}
		b.ReportMetric(float64(runs), "materializations")
	})

	b.Run("savepoint", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "savepoint")
		session := loaded(b, workload.Count, trial.Options(b.TempDir(), 0))
		var pending *cairn.Pending
		timePauses(b, session, func() {
			if pending != nil {
				select {
				case <-pending.Done():
					_, err := pending.Wait(b.Context())
					must(b, err)
					must(b, os.RemoveAll(path))
				default:
					return
				}
			}
			destination, err := storage.NewDir(path)
			must(b, err)
			start := time.Now()
			pending, err = session.Store.Savepoint(b.Context(), destination, cairn.SavepointOptions{})
			session.Pauses = append(session.Pauses, trial.Pause{At: start, Length: time.Since(start)})
			must(b, err)
		})
	})
}

// timePauses calls between before each tick.
func timePauses(b *testing.B, session *trial.Session, between func()) {
	var ticks, pauses []time.Duration
	session.Pauses = nil
	for b.Loop() {
		for end := time.Now().Add(timedPart()); time.Now().Before(end); {
			between()
			start := time.Now()
			err := session.Step(b.Context())
			ticks = append(ticks, time.Since(start))
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	for _, pause := range session.Pauses {
		pauses = append(pauses, pause.Length)
	}
	if len(pauses) == 0 {
		b.Fatal("no cut was taken in the timed part; raise -seconds")
	}
	must(b, session.Check(session.Progress))
	omitTimePerOp(b)
	b.ReportMetric(float64(len(pauses)), "cuts")
	b.ReportMetric(trial.Micros(trial.Median(pauses)), "pause-p50-us")
	b.ReportMetric(trial.Micros(trial.Percentile(pauses, 99)), "pause-p99-us")
	b.ReportMetric(trial.Micros(trial.Percentile(ticks, 99)), "tick-p99-us")
	b.ReportMetric(trial.Micros(trial.Percentile(ticks, 100)), "tick-max-us")
}
