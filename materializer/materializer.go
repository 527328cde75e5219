// Package materializer uploads bases, so that a changelog can be truncated.
//
// A [Ledger] holds the open materialization IDs, and its guard skips a run while
// any is open. A [Materializer] drives it: it starts a run when one is due by time
// or by log size, uploads the files that are not stored yet, and hands the base to
// the changelog. docs/architecture.md explains why the guard cannot stall.
package materializer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Materializer keeps one backend's log short. Any goroutine may call it.
type Materializer struct {
	config Config
	wake   mailbox.Signal
	cancel context.CancelFunc
	done   chan struct{}

	// These belong to the materializer's goroutine.
	uploader *uploader
	retry    *backoff.ExponentialBackOff
	warnedAt time.Time

	mu     sync.Mutex
	ledger *Ledger
	// dueAt is when a run is due by time; notBefore is the end of a back-off.
	dueAt, notBefore time.Time
	schedule         ref.Schedule
	// adopted is the latest base, until Tables has been told that it is confirmed.
	adopted  *ref.Base
	stats    Stats
	failures outage.Streak
	lastErr  error
	// waiters wait for the run under way, and renewers for the next one.
	waiters, renewers []chan error
	// stopFold calls off the latest fold, so that it delays no run.
	stopFold func()
}

// Start begins materializing in the background. Have the backend's OnSeal call Wake.
func Start(config Config) (*Materializer, error) {
	if config.Backend == nil || config.Objects == nil || config.Format == "" {
		return nil, errors.New("a materializer needs a Backend, Objects and a Format")
	}
	if err := config.Policy.Validate(); err != nil {
		return nil, err
	}
	config.Policy = config.Policy.withDefaults()
	config.Logger = cmp.Or(config.Logger, slog.Default())
	ctx, cancel := context.WithCancel(context.Background())
	m := &Materializer{
		config:   config,
		wake:     mailbox.NewSignal(),
		cancel:   cancel,
		done:     make(chan struct{}),
		uploader: newUploader(config.Objects, config.Restored),
		retry:    backoff.NewExponentialBackOff(),
		ledger:   NewLedger(config.Next),
		stopFold: func() {},
	}
	m.resumeSchedule(time.Now())
	m.retry.InitialInterval = time.Second
	if base := config.Restored; base != nil {
		m.stats.BaseTime, m.stats.BaseBytes = base.Time, base.Size()
	}
	go m.loop(ctx)
	return m, nil
}

// Wake makes the materializer look at the size of the log. It never blocks.
func (m *Materializer) Wake() { m.wake.Raise() }

// Cut tells the ledger which base a checkpoint names. Call it for each
// checkpoint's cut, in order, before the checkpoint is acknowledged.
func (m *Materializer) Cut(checkpoint ref.CheckpointID, cut *changelog.Cut) {
	if base, ok := cut.Base(); ok {
		m.update(func(l *Ledger) { l.Cut(checkpoint, base) })
	}
}

// Completed tells the ledger of a completed checkpoint. Repeats and gaps do no harm.
func (m *Materializer) Completed(checkpoint ref.CheckpointID) {
	m.update(func(l *Ledger) { l.Completed(checkpoint, time.Now()) })
}

// BeginSavepoint opens an ID that closes the guard until retire is called.
// Calling retire again does nothing.
func (m *Materializer) BeginSavepoint() (id ref.MaterializationID, retire func()) {
	m.update(func(l *Ledger) { id = l.BeginSavepoint(time.Now()) })
	return id, func() { m.update(func(l *Ledger) { l.Retire(id, time.Now()) }) }
}

// Next returns an ID above all so far, for a checkpoint to record.
func (m *Materializer) Next() ref.MaterializationID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ledger.Next()
}

// Materialize starts a run now, or joins the one under way, and waits for its
// upload. It does nothing if the base already holds every sealed segment, and
// gives ErrSkipped if the guard is closed.
func (m *Materializer) Materialize(ctx context.Context) error {
	result, err := m.request()
	if result == nil {
		return err
	}
	return m.await(ctx, result)
}

// Renew waits for a run that begins after the call, even if the log is empty, and has
// Tables keep no other base's files. It waits for a savepoint, but gives ErrSkipped
// while a base is unconfirmed.
func (m *Materializer) Renew(ctx context.Context) error {
	result := make(chan error, 1)
	m.mu.Lock()
	m.renewers = append(m.renewers, result)
	m.mu.Unlock()
	m.Wake()
	return m.await(ctx, result)
}

func (m *Materializer) await(ctx context.Context, result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-m.done:
		return cmp.Or(m.Err(), statebackend.ErrClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Materializer) request() (<-chan error, error) {
	defer m.Wake()
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, running := m.ledger.Running(); !running {
		if !m.config.Backend.Stats().Unmaterialized {
			return nil, nil
		}
		if !m.ledger.Request(time.Now()) {
			return nil, m.skipped()
		}
	}
	result := make(chan error, 1)
	m.waiters = append(m.waiters, result)
	return result, nil
}

// skipped needs m.mu, and a closed guard.
func (m *Materializer) skipped() error {
	blocker := m.ledger.Open()[0]
	return fmt.Errorf("%w: ID %d is %s", ErrSkipped, blocker.ID, blocker.Phase)
}

// Stats returns the current figures.
func (m *Materializer) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Tally, stats.Open, stats.Overdue = m.ledger.Tally(), m.ledger.Open(), m.overdue(time.Now())
	stats.ConsecutiveFailures = m.failures.Count
	return stats
}

// Health returns nil, or why materialization is failing or overdue.
func (m *Materializer) Health() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if overdue := m.overdue(time.Now()); overdue != nil {
		return errors.Join(m.lastErr, overdue)
	}
	return m.lastErr
}

// Err returns an error that wraps ErrGaveUp once the materializer has stopped for good.
func (m *Materializer) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(m.lastErr, ErrGaveUp) {
		return m.lastErr
	}
	return nil
}

// Stop cancels the run under way, if any, which counts as no failure, and starts no other. It does not wait.
func (m *Materializer) Stop() { m.cancel() }

// Close stops the materializer and waits for it. Call it before closing the backend.
func (m *Materializer) Close() {
	m.Stop()
	<-m.done
}

func (m *Materializer) update(change func(*Ledger)) {
	m.mu.Lock()
	change(m.ledger)
	if _, running := m.ledger.Running(); running {
		m.stopFold()
	}
	m.mu.Unlock()
	m.Wake()
}

// overdue needs m.mu.
func (m *Materializer) overdue(now time.Time) *OverdueError {
	since, owed := m.ledger.Owed()
	if !owed || now.Sub(since) < m.config.Policy.OverdueAfter {
		return nil
	}
	return &OverdueError{Due: since, Blocker: m.ledger.Open()[0]}
}
