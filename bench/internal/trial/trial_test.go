package trial

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/checkpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryWorkloadRunsAndPassesItsCheck(t *testing.T) {
	backends := map[string]func(context.Context, workload.Workload, Settings) (Result, error){Cairn: RunCairn, Pebble: RunPebble}
	for backend, run := range backends {
		for _, w := range workload.All() {
			if (w.Prefetch || w.Shape == workload.Jobs) && backend == Pebble {
				continue
			}
			t.Run(backend+"/"+w.Name, func(t *testing.T) {
				r, err := run(t.Context(), w.WithKeys(250), Settings{Dir: t.TempDir(), Duration: 20 * time.Millisecond, CheckpointEvery: 5 * time.Millisecond})
				must(t, err)
				if r.Workload != w.Name || r.Backend != backend || r.OpsPerSecond <= 0 || (r.RestoreMs > 0) != (backend == Cairn) {
					t.Errorf("got %+v", r)
				}
			})
		}
	}
}

func TestRestoreOfAnEarlierCheckpointFailsTheCheck(t *testing.T) {
	for _, w := range workload.All() {
		if w.ReadOnly {
			continue
		}
		t.Run(w.Name, func(t *testing.T) {
			w, options := w.WithKeys(200), Options(t.TempDir(), 0)
			session, err := Open(t.Context(), w, options)
			must(t, err)
			must(t, session.Load(t.Context()))
			_, err = session.Checkpoint(t.Context())
			must(t, errors.Join(err, session.Step(t.Context()), session.Store.Close()))

			restored, _, err := Restore(t.Context(), w, options)
			must(t, err)
			defer restored.Store.Close()
			if err := restored.Check(session.Progress); !errors.Is(err, workload.ErrWrongState) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestPacedRunKeepsItsRateAndCountsOnlyTheTimedCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := RunCairn(t.Context(), workload.Count.WithKeys(200), Settings{
			Dir: t.TempDir(), WarmUp: 2500 * time.Millisecond, Duration: 3 * time.Second, Rate: 1000, CheckpointEvery: time.Second,
		})
		must(t, err)
		if r.OpsPerSecond != 1000 || r.Checkpoints != 3 {
			t.Errorf("got %+v, want 1000 operations a second and 3 checkpoints", r)
		}
	})
}

func TestPeriodicCutIsTimedAsAPause(t *testing.T) {
	session, err := Open(t.Context(), workload.Count.WithKeys(200), Options(t.TempDir(), 0))
	must(t, err)
	defer session.Store.Close()
	must(t, session.Load(t.Context()))
	_, err = session.Store.Job().Checkpoint()
	must(t, errors.Join(err, session.Step(t.Context()), session.Step(t.Context())))
	if own := session.Store.Stats().LastPause; len(session.Pauses) != 1 || session.Pauses[0].Length < own {
		t.Errorf("got %v, want one pause of at least %v", session.Pauses, own)
	}
}

func TestFailedCheckpointFailsTheRunAndAnOvertakenOneCounts(t *testing.T) {
	var h history
	now := time.Now()
	h.record(cairn.Result{Started: now, Duration: time.Hour}, &cairn.Failure{Reason: checkpoint.Subsumed})
	h.record(cairn.Result{Started: now}, &cairn.Failure{Reason: checkpoint.UploadFailed})
	if durations, err := h.startedIn(window{now, now.Add(1)}); err == nil || len(durations) != 1 || durations[0] != time.Hour {
		t.Errorf("got %v, %v", durations, err)
	}
}

func TestFigures(t *testing.T) {
	var samples []time.Duration
	for i := 200; i > 0; i-- {
		samples = append(samples, time.Duration(i)*2*time.Microsecond)
	}
	if p99, median := Micros(Percentile(samples, 99)), Millis(Median(samples)); p99 != 396 || median != 0.201 {
		t.Errorf("p99 is %v µs and the median %v ms, want 396 and 0.201", p99, median)
	}
}
