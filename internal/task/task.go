// Package task is one attempt of one task: it restores, takes cuts, and reports to the coordinator.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Config wires a task. Only the callbacks On... may be nil.
type Config struct {
	Assignment checkpoint.Assignment
	Storage    storage.Storage
	// Send carries a report to the coordinator. Any goroutine calls it, with no lock held.
	Send func(checkpoint.Report)
	// Destination opens the place where a savepoint goes.
	Destination func(context.Context, *checkpoint.SavepointTarget) (storage.Storage, error)

	Provider statebackend.Provider
	// Dir is nil if the provider uses no disk. The task closes it, even if Open fails.
	Dir          *restore.Dir
	Budget       *statebackend.Budget
	WriteTimeout time.Duration
	Now          func() time.Time

	Materialize materializer.Policy
	Slots       *semaphore.Weighted
	Stagger     float64

	Logger         *slog.Logger
	OnMaterialized func(materializer.Result)
	OnOverdue      func(*materializer.OverdueError)
}

// Task is a restored task. Its owner calls Cut, RunDue, Decline, Finish, AddHooks
// and Close; any goroutine may call the rest.
type Task struct {
	Raw          *rawstate.Store
	Keyed        *restore.Keyed
	Materializer *materializer.Materializer
	// Due is raised when RunDue has something to do.
	Due mailbox.Signal
	// LastPause is how long the latest cut held up the owner.
	LastPause atomic.Duration

	config Config
	holder *registry.Holder
	// life ends, with the reason as its cause, when the task is halted or closed.
	life context.Context
	end  context.CancelCauseFunc

	// These belong to the owner.
	nextCut ref.CheckpointID
	saving  *savepoint.Savepoint
	closed  bool

	mu       sync.Mutex
	triggers []checkpoint.Trigger
	// inFlight has the cuts that have not been reported yet.
	inFlight map[ref.CheckpointID]*cut
	hooks    []Hooks
	// completed is the latest checkpoint known to have completed.
	completed *ref.CheckpointID
	// final is the report of a finished task.
	final *checkpoint.Report
}

// Open restores the state that the assignment names.
func Open(ctx context.Context, config Config) (*Task, error) {
	a := config.Assignment
	t := &Task{
		Due:       mailbox.NewSignal(),
		config:    config,
		holder:    registry.NewHolder(config.Storage, a.Attempt, a.State.Objects()),
		nextCut:   a.FirstCut,
		inFlight:  map[ref.CheckpointID]*cut{},
		completed: a.Restored,
	}
	if err := t.restore(ctx); err != nil {
		return nil, fmt.Errorf("restore task %s: %w", a.Task, errors.Join(err, t.release()))
	}
	t.life, t.end = context.WithCancelCause(context.Background())
	return t, nil
}

func (t *Task) restore(ctx context.Context) error {
	config, a := t.config, t.config.Assignment
	state, err := a.State.Unspill(ctx, config.Storage)
	if err != nil {
		return err
	}
	if a.State.Spilled != nil {
		t.holder.Release(*a.State.Spilled)
	}
	t.Keyed, err = restore.Open(ctx, config.Provider, config.Dir, changelog.Config{
		Groups: a.Groups(), Parts: state.Parts, Storage: config.Storage, Objects: t.holder,
		Budget: config.Budget, WriteTimeout: config.WriteTimeout, Logger: config.Logger,
		// Only a write or a cut seals, and there is none before Open returns.
		OnSeal: func() { t.Materializer.Wake() },
	})
	if err != nil {
		return err
	}
	var tables materializer.Tables
	if config.Dir != nil {
		tables = config.Dir
	}
	t.Materializer, err = materializer.Start(materializer.Config{
		Policy: config.Materialize, Backend: t.Keyed.Backend, Objects: t.holder, Format: config.Provider.Format(),
		Next: state.NextMaterialization, Restored: t.Keyed.Kept,
		Stagger: config.Stagger, Slots: config.Slots, Tables: tables,
		Logger: config.Logger, OnResult: t.materialized, OnOverdue: config.OnOverdue,
	})
	if err != nil {
		return err
	}
	t.Raw, err = rawstate.New(rawstate.Config{
		Keyed: t.Keyed.Backend, KeyGroups: a.KeyGroups, Groups: a.Groups(),
		Now: config.Now, Restored: state.Unkeyed, Wake: t.Due.Raise,
	})
	return err
}

func (t *Task) materialized(result materializer.Result) {
	if errors.Is(result.Err, materializer.ErrGaveUp) {
		t.Due.Raise() // so that an idle owner learns of it
	}
	if t.config.OnMaterialized != nil {
		t.config.OnMaterialized(result)
	}
}

// Err returns why the task can take no more cuts, or nil if it can.
func (t *Task) Err() error {
	return cmp.Or(context.Cause(t.life), t.Keyed.Backend.Err(), t.Raw.Broken(), t.Materializer.Err())
}

// Health returns Err, or else whatever is failing in the background.
func (t *Task) Health() error {
	troubles := []error{t.Materializer.Health(), t.Keyed.Backend.Stats().UploadErr}
	for _, h := range t.attached() {
		if h.Health != nil {
			troubles = append(troubles, h.Health())
		}
	}
	return cmp.Or(t.Err(), errors.Join(troubles...))
}

// halt ends the attempt from any goroutine, without waiting.
func (t *Task) halt(cause error) {
	t.end(cause)
	t.Materializer.Stop()
	t.Due.Raise()
}

// Close gives up the cuts in flight and frees everything. It takes no cut.
func (t *Task) Close() error {
	if t.closed {
		return nil
	}
	t.closed = true
	t.halt(statebackend.ErrClosed)
	_ = t.awaitReports(context.Background()) // only its context could fail it
	for _, h := range t.attached() {
		if h.Close != nil {
			h.Close()
		}
	}
	t.config.Send(t.report(checkpoint.Close, t.nextCut))
	return t.release()
}

// release closes whatever restore opened.
func (t *Task) release() error {
	var failures []error
	if t.Raw != nil {
		t.Raw.Close()
	}
	if t.Materializer != nil {
		t.Materializer.Close()
	}
	if t.Keyed != nil {
		failures = append(failures, t.Keyed.Close())
	}
	if t.config.Dir != nil {
		failures = append(failures, t.config.Dir.Close())
	}
	return errors.Join(failures...)
}

func (t *Task) report(kind checkpoint.ReportKind, id ref.CheckpointID) checkpoint.Report {
	return checkpoint.Report{Kind: kind, Task: t.config.Assignment.Task, Attempt: t.config.Assignment.Attempt, Checkpoint: id}
}
