package trial

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/state"
)

// Options returns the settings shared with the peer, and leaves all others at their defaults.
func Options(dir string, checkpointEvery time.Duration) cairn.Options {
	return cairn.Options{
		Location:    filepath.Join(dir, "checkpoints"),
		WorkDir:     filepath.Join(dir, "work"),
		KeyGroups:   KeyGroups,
		Resources:   cairn.NewResources(cairn.ResourceOptions{Memory: Memory}),
		Checkpoints: cairn.CheckpointPolicy{Every: checkpointEvery},
		Materialize: cairn.MaterializePolicy{Every: MaterializeEvery},
	}
}

// Pause is one call in which the owner took a cut.
type Pause struct {
	At     time.Time
	Length time.Duration
}

// Session is a workload on an open Cairn store.
type Session struct {
	Loop
	Store *cairn.Store
	// Pauses has the cuts that the loop has taken.
	Pauses []Pause

	workload workload.Workload
	state    *typedState
}

// Open opens a store, with a runner at the start of the workload. The caller closes the store.
func Open(ctx context.Context, w workload.Workload, options cairn.Options) (*Session, error) {
	return begin(w, func() (*cairn.Store, error) { return cairn.Open(ctx, options) })
}

func begin(w workload.Workload, open func() (*cairn.Store, error)) (*Session, error) {
	store, err := open()
	if err != nil {
		return nil, err
	}
	typed, err := declare(store)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s := &Session{Store: store, workload: w, state: typed}
	s.Loop = Loop{Runner: workload.NewRunner(w, typed), due: store.Due(), serve: s.runDue}
	state.BetweenTimers(store, s.serveIfDue)
	return s, nil
}

// Restore is Open followed by one read, and returns how long both took.
func Restore(ctx context.Context, w workload.Workload, options cairn.Options) (*Session, time.Duration, error) {
	return untilFirstRead(w, func() (*cairn.Store, error) { return cairn.Open(ctx, options) })
}

// Promote is Restore from a follower.
func Promote(ctx context.Context, w workload.Workload, follower *cairn.Follower) (*Session, time.Duration, error) {
	return untilFirstRead(w, func() (*cairn.Store, error) { return follower.Promote(ctx) })
}

func untilFirstRead(w workload.Workload, open func() (*cairn.Store, error)) (*Session, time.Duration, error) {
	start := time.Now()
	s, err := begin(w, open)
	if err != nil {
		return nil, 0, err
	}
	if err := s.state.firstRead(w.Shape); err != nil {
		return nil, 0, errors.Join(err, s.Store.Close())
	}
	return s, time.Since(start), nil
}

func (s *Session) runDue() error {
	start := time.Now()
	cuts, err := s.Store.RunDue()
	if len(cuts) > 0 {
		s.Pauses = append(s.Pauses, Pause{start, time.Since(start)})
	}
	return err
}

// Checkpoint takes a checkpoint and waits for it.
func (s *Session) Checkpoint(ctx context.Context) (cairn.Result, error) {
	pending, err := s.Store.Checkpoint(ctx)
	if err != nil {
		return cairn.Result{}, err
	}
	return pending.Wait(ctx)
}

// Check compares the store with the operations done, and uses up its timers.
func (s *Session) Check(done workload.Progress) error {
	return workload.Check(s.workload, done, s.state)
}

// RunCairn measures a workload. It ends with an ordinary checkpoint, wherever
// materialization then stands, restores that into an empty working directory,
// and checks the restored state.
func RunCairn(ctx context.Context, w workload.Workload, settings Settings) (Result, error) {
	result := Result{Workload: w.Name, Backend: Cairn}
	done, err := measureCairn(ctx, w, settings, &result)
	if err != nil {
		return result, err
	}
	options := Options(settings.Dir, 0)
	if err := os.RemoveAll(options.WorkDir); err != nil {
		return result, err
	}
	var restored *Session
	var took time.Duration
	err = profile(settings.Profile, "-restore.pprof", func() (err error) {
		restored, took, err = Restore(ctx, w, options)
		return err
	})
	if restored == nil {
		return result, err
	}
	result.RestoreMs = Millis(took)
	return result, errors.Join(err, restored.Check(done), restored.Store.Close())
}

func measureCairn(ctx context.Context, w workload.Workload, settings Settings, result *Result) (workload.Progress, error) {
	var history history
	options := Options(settings.Dir, settings.CheckpointEvery)
	options.Listener.CheckpointEnded = history.record
	s, err := Open(ctx, w, options)
	if err != nil {
		return workload.Progress{}, err
	}
	timed, err := s.measure(ctx, settings, result)
	if err == nil {
		_, err = s.Checkpoint(ctx)
	}
	if err := errors.Join(err, s.Store.Close()); err != nil {
		return s.Progress, err
	}

	var pauses []time.Duration
	for _, pause := range s.Pauses {
		if timed.contains(pause.At) {
			pauses = append(pauses, pause.Length)
		}
	}
	durations, err := history.startedIn(timed)
	result.Checkpoints = len(durations)
	if slices.Sort(durations); len(durations) > 0 {
		// Of two middle ones the peer takes the longer.
		result.CheckpointP50Ms, result.CheckpointMaxMs = Millis(durations[len(durations)/2]), Millis(slices.Max(durations))
	}
	result.PauseP99Us = Micros(Percentile(pauses, 99))
	return s.Progress, err
}

// history collects the ends of checkpoints.
type history struct {
	mu      sync.Mutex
	ended   []cairn.Result
	failure error
}

func (h *history) record(result cairn.Result, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch failure, _ := errors.AsType[*cairn.Failure](err); {
	// One that the final checkpoint overtook still counts, or a slow last one would go unseen.
	case failure == nil || failure.Reason == checkpoint.Subsumed:
		h.ended = append(h.ended, result)
	case failure.Reason.Counted():
		h.failure = err
	}
}

// startedIn returns the durations of checkpoints, and an error if any of the whole run failed.
func (h *history) startedIn(timed window) (durations []time.Duration, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, result := range h.ended {
		if timed.contains(result.Started) {
			durations = append(durations, result.Duration)
		}
	}
	return durations, h.failure
}
