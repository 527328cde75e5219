package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/twophase"
)

const (
	firstPause = 20 * time.Millisecond
	longPause  = 10 * time.Second
	// quietAbsence is how long a writer may be out of reach before that is logged. In a
	// failover, and while a job's stores are closed one by one, it is for a moment.
	quietAbsence = 2 * time.Second
	// drainedTimeout limits each of the steps after a drain, which the output does not depend on.
	drainedTimeout = 30 * time.Second
)

// Committer commits the results of a sink's writers, in the background, until its
// store is closed. Any goroutine may call it.
//
// Trouble shows in the store's Health. Once the committer has failed, so does
// every checkpoint that its store takes part in. No output is lost by that: the
// next restore commits it.
type Committer struct {
	// completed is the latest checkpoint known to have completed in this attempt.
	completed atomic.Pointer[cairn.CheckpointID]
	wake      mailbox.Signal
	done      chan struct{}
	store     *cairn.Store
	logger    *slog.Logger
	// tidies says that the target has a Tidy.
	tidies bool

	mu      sync.Mutex
	status  status
	changed broadcast
}

type status struct {
	// settled says that the output of every checkpoint below it is committed.
	settled cairn.CheckpointID
	// last stands for the latest of those commits. It is zero if there has been none.
	last receipts.Receipt
	// failures counts the failed tries since the last progress, and trouble is the latest.
	failures int
	trouble  error
	// drains counts those whose output is committed, and triedAfter those that a try has followed.
	drains, triedAfter int
	// err is why the committer has ended.
	err error
}

// NewCommitter attaches a sink's committer to one task of the job, which may be a
// writer too. It keeps no state there, and needs no barriers of its own. It begins
// by committing what was pending in the restored checkpoint.
func NewCommitter[R any](store *cairn.Store, config Config[R], ask AskFunc) (*Committer, error) {
	if err := config.validate(store, true); err != nil {
		return nil, named(config.Name, err)
	}
	if ask == nil {
		return nil, named(config.Name, errors.New("a committer needs a way to ask its writers"))
	}
	info := store.Info()
	config.Policy = config.Policy.withDefaults()
	c := &Committer{
		wake: mailbox.NewSignal(), done: make(chan struct{}), store: store, logger: config.Policy.Logger.With("sink", config.Name), tidies: config.Tidy != nil,
	}
	d := &driver[R]{
		Committer: c, config: config, ask: ask, address: address{Lineage: info.Lineage, Sink: config.Name},
		machine: twophase.NewCommitter(info.Attempt.Epoch, info.Restored),
	}
	ctx, stop := context.WithCancelCause(context.Background())
	store.AddHooks(cairn.Hooks{
		Cut:       func(cairn.Trigger, bool) (func(context.Context) error, error) { return nil, c.Err() },
		Completed: c.learn,
		Drain:     c.drain,
		Health:    c.Health,
		Close: func() {
			stop(cairn.ErrClosed)
			<-c.done
		},
	})
	go func() {
		defer close(c.done)
		err := named(config.Name, d.run(ctx))
		if store.Err() == nil {
			config.Policy.Logger.Error("the committer has failed", "error", err)
		}
		c.update(func(s *status) { s.err = err })
	}()
	return c, nil
}

func (c *Committer) learn(id cairn.CheckpointID) {
	for {
		known := c.completed.Load()
		if known != nil && *known >= id || c.completed.CompareAndSwap(known, &id) {
			c.wake.Raise()
			return
		}
	}
}

func (c *Committer) update(change func(*status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.status)
	c.changed.raise()
}

func (c *Committer) observe() (status, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status, c.changed.next()
}

// await returns the status once reached accepts it.
func (c *Committer) await(ctx context.Context, reached func(status) bool) (status, error) {
	for {
		s, changed := c.observe()
		if reached(s) {
			return s, nil
		}
		if s.err != nil {
			return s, s.err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s, errors.Join(ctx.Err(), s.trouble)
		}
	}
}

// Drain waits for a checkpoint or a stop of the committer's job, and then until
// all of its output is committed. It needs no completion notice. It records that at
// the job's location, so the job may go on from there with another target.
func (c *Committer) Drain(ctx context.Context, last *cairn.Pending) error {
	if last == nil {
		return errors.New("there is no checkpoint to wait for")
	}
	result, err := last.Wait(ctx)
	if err != nil {
		return err
	}
	if result.Savepoint != "" && !result.Stopped {
		return fmt.Errorf("savepoint %d leaves the job running, so it commits nothing", result.ID)
	}
	return c.drain(ctx, result.ID)
}

func (c *Committer) drain(ctx context.Context, completed cairn.CheckpointID) error {
	c.learn(completed)
	return c.Wait(ctx, completed)
}

// Wait returns once the output up to a cut is committed. That happens when the
// committer's store hears that this checkpoint, or a later one, has completed.
// It serves in place of Drain if the job is in another process. Both end with a thorough Tidy.
func (c *Committer) Wait(ctx context.Context, cut cairn.CheckpointID) error {
	_, err := c.await(ctx, func(s status) bool { return s.settled > cut })
	if err == nil {
		c.recordDrained(ctx, cut)
	}
	if err == nil && c.tidies {
		c.tidyOnceMore(ctx)
	}
	return err
}

// tidyOnceMore waits for one more try, since nobody may come by again for what has landed late.
func (c *Committer) tidyOnceMore(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainedTimeout)
	defer cancel()
	var drain int
	c.update(func(s *status) { s.drains++; drain = s.drains })
	c.wake.Raise()
	_, _ = c.await(ctx, func(s status) bool { return s.triedAfter >= drain })
}

func (c *Committer) recordDrained(ctx context.Context, cut cairn.CheckpointID) {
	s, _ := c.observe()
	if s.last == (receipts.Receipt{}) || c.store.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, drainedTimeout)
	defer cancel()
	if err := receipts.Of(c.store).Write(ctx, s.last, cut); err != nil {
		c.logger.Warn("the output is committed, but that could not be recorded, so the next start may need the same target", "error", err)
	}
}

// Health returns Err, or else the failure that the committer is trying to get past, or nil.
func (c *Committer) Health() error {
	s, _ := c.observe()
	return cmp.Or(s.err, s.trouble)
}

// Done is closed when the committer has failed, or its store has been closed.
func (c *Committer) Done() <-chan struct{} { return c.done }

// Err returns why Done is closed, or nil if it is not.
func (c *Committer) Err() error {
	s, _ := c.observe()
	return s.err
}

// run does round after round, and returns why it can do no more.
func (d *driver[R]) run(ctx context.Context) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause, MaxInterval: longPause, Multiplier: 2, RandomizationFactor: 0.5}
	for {
		var retry <-chan time.Time
		wake := d.wake
		if completed := d.completed.Load(); completed != nil {
			d.machine.Completed(*completed)
		}
		started := time.Now()
		before, _ := d.observe()
		err := d.settle(ctx)
		if err == nil {
			err = d.tidy(ctx, before.drains)
		} else if fatal := d.judge(err, started); fatal != nil {
			return cmp.Or(d.store.Err(), fatal)
		} else {
			wake = nil // a new checkpoint must not cut the pause short
		}
		if halted := d.store.Err(); halted != nil {
			return halted
		}
		d.publish(err, started, before.drains)
		if err != nil {
			retry = time.After(pauses.NextBackOff())
		} else if pauses.Reset(); d.machine.Round < d.machine.Covered {
			continue
		}
		select {
		case <-wake:
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// judge returns an error if trying again is of no use.
func (d *driver[R]) judge(err error, started time.Time) error {
	if _, permanent := errors.AsType[*backoff.PermanentError](err); permanent ||
		errors.Is(err, cairn.ErrFenced) || errors.Is(err, cairn.ErrNewerFormat) || errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	// Until a checkpoint has completed, a writer may still be restoring, for any length of time.
	if d.failingSince.IsZero() || d.completed.Load() == nil && len(d.machine.Missing()) > 0 {
		d.failingSince = started
	} else if time.Since(d.failingSince) >= d.config.Policy.GiveUpAfter {
		return fmt.Errorf("gave up after %s: %w", d.config.Policy.GiveUpAfter, err)
	}
	return nil
}

// publish makes visible the result of a try, which began after so many drains.
func (d *driver[R]) publish(err error, started time.Time, drains int) {
	if err == nil || len(d.machine.Missing()) == 0 {
		d.absentSince = time.Time{}
	} else if d.absentSince.IsZero() {
		d.absentSince = started
	}
	if err = named(d.config.Name, err); err != nil && time.Since(d.absentSince) >= quietAbsence {
		d.config.Policy.Logger.Warn("the committer will try again", "error", err)
	}
	d.update(func(s *status) {
		s.trouble, s.failures, s.triedAfter = err, s.failures+1, drains
		if d.opened && d.machine.Settled() {
			s.settled, s.last, s.failures = d.machine.Round, d.last, 0
		}
	})
}
