package task

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/priority"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

// cut is the task's state at one instant, not yet stored.
type cut struct {
	holdings registry.Holdings
	keyed    *changelog.Cut
	// state lacks its parts.
	state checkpoint.TaskState
	waits []func(context.Context) error

	// saving is the copy for a savepoint, and putSaved stores a further file of it.
	saving   *savepoint.Savepoint
	putSaved objects.PutFunc

	// cancel gives the cut up, and reported is closed once the coordinator has been told how it ended.
	cancel   context.CancelFunc
	reported chan struct{}
}

// Cut captures the state for a trigger, and reports it once it is stored.
// A trigger that is repeated, overtaken or of an earlier attempt is ignored.
func (t *Task) Cut(trigger checkpoint.Trigger) error {
	started := time.Now()
	if !t.admit(trigger) {
		return t.Err()
	}
	c, err := t.capture(trigger, false)
	if err != nil {
		t.decline(trigger.ID, t.holder.Holdings(), checkpoint.TaskFailed, err)
		return err
	}
	ctx, cancel := context.WithTimeout(t.life, trigger.Timeout)
	if trigger.Savepoint != nil {
		if err := t.startSavepoint(ctx, trigger.Savepoint, c); err != nil {
			cancel()
			t.decline(trigger.ID, c.holdings, checkpoint.SavepointFailed, err)
			return t.Err() // a bad destination is for whoever asked to hear of, and must not end the task
		}
	}

	c.cancel, c.reported = cancel, make(chan struct{})
	t.mu.Lock()
	t.inFlight[trigger.ID] = c
	t.mu.Unlock()
	go priority.Urgent(func() {
		defer close(c.reported)
		defer cancel()
		t.acknowledge(ctx, trigger, c)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.inFlight, trigger.ID)
	})()
	t.LastPause.Store(time.Since(started))
	return nil
}

// awaitReports waits until every cut so far has been reported. Only the owner may call it.
func (t *Task) awaitReports(ctx context.Context) error {
	t.mu.Lock()
	cuts := slices.Collect(maps.Values(t.inFlight))
	t.mu.Unlock()
	for _, c := range cuts {
		select {
		case <-c.reported:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// NextCut returns the lowest ID that the next cut can have. Only the owner may call it.
func (t *Task) NextCut() ref.CheckpointID { return t.nextCut }

// Decline refuses a trigger on the engine's behalf.
func (t *Task) Decline(trigger checkpoint.Trigger, cause error) {
	if t.admit(trigger) {
		t.decline(trigger.ID, t.holder.Holdings(), checkpoint.Declined, cause)
	}
}

// admit reports whether the task owes the coordinator an answer to a trigger.
func (t *Task) admit(trigger checkpoint.Trigger) bool {
	if t.closed || !t.sameEpoch(trigger.Epoch) {
		return false
	}
	t.learnCompleted(trigger.Completed)
	if final := t.finalReport(); final != nil {
		t.config.Send(*final) // the coordinator may not have it
		return false
	}
	if trigger.ID < t.nextCut {
		return false
	}
	t.nextCut = trigger.ID + 1
	return true
}

// capture is all of a cut that happens on the owner's goroutine.
func (t *Task) capture(trigger checkpoint.Trigger, final bool) (c *cut, err error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	c = &cut{}
	for _, h := range t.attached() {
		if h.Cut == nil {
			continue
		}
		if wait, err := h.Cut(trigger, final); err != nil {
			return nil, err
		} else if wait != nil {
			c.waits = append(c.waits, wait)
		}
	}
	if c.state.Unkeyed, err = t.Raw.Snapshot(); err != nil {
		return nil, err
	}
	c.holdings = t.holder.Holdings()
	if c.keyed, err = t.Keyed.Backend.Cut(); err != nil {
		return nil, err
	}
	if trigger.IsCheckpoint() {
		t.Materializer.Cut(trigger.ID, c.keyed)
	}
	c.state.NextMaterialization = t.Materializer.Next()
	return c, nil
}

func (t *Task) startSavepoint(ctx context.Context, target *checkpoint.SavepointTarget, c *cut) (err error) {
	// The coordinator runs one at a time, so it has given up the last one even if no notice said so.
	if t.saving != nil {
		t.saving.Cancel()
	}
	var destination storage.Storage
	if destination, err = t.config.Destination(ctx, target); err != nil {
		return fmt.Errorf("savepoint destination %s: %w", target.Location, err)
	}
	a := t.config.Assignment
	prefix := fmt.Sprintf("%s-%d-", target.ID, a.Attempt.Number)
	c.putSaved = objects.Numbered(destination, prefix+"lists-")
	c.saving, err = savepoint.Start(ctx, savepoint.Config{
		Backend: t.Keyed.Backend, Materializer: t.Materializer, Format: t.config.Provider.Format(), Groups: a.Groups(),
		Canonical: target.Canonical, Destination: destination, Prefix: prefix,
	})
	t.saving, c.state.NextMaterialization = c.saving, t.Materializer.Next()
	return err
}

func (t *Task) acknowledge(ctx context.Context, trigger checkpoint.Trigger, c *cut) {
	report := t.report(checkpoint.Acknowledge, trigger.ID)
	report.Holdings = &c.holdings
	var err error
	reason := checkpoint.UploadFailed
	if c.saving != nil {
		reason = checkpoint.SavepointFailed
		report.Saved, err = c.save(ctx)
	}
	if err == nil && trigger.IsCheckpoint() {
		// Later cuts write their own operator state, so this one's is released at once.
		if report.State, err = t.store(ctx, c); err == nil && report.State.Spilled != nil {
			t.holder.Release(*report.State.Spilled)
		}
	}
	if err == nil {
		err = c.awaitHooks(ctx)
	}
	switch {
	case err == nil:
		t.config.Send(report)
	case t.life.Err() != nil:
		t.decline(trigger.ID, c.holdings, checkpoint.TaskClosing, context.Cause(t.life))
	case c.saving == nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		t.decline(trigger.ID, c.holdings, checkpoint.TimedOut, err)
	default:
		t.decline(trigger.ID, c.holdings, reason, err)
	}
}

// store waits until the cut's share of a checkpoint is in storage.
func (t *Task) store(ctx context.Context, c *cut) (*checkpoint.TaskState, error) {
	// The segments are on their way already, so this upload runs beside theirs.
	state, err := c.state.Spill(ctx, t.holder.Put)
	if err != nil {
		return nil, err
	}
	if state.Parts, err = c.keyed.Wait(ctx); err != nil {
		if state.Spilled != nil {
			t.holder.Release(*state.Spilled)
		}
		return nil, err
	}
	return &state, nil
}

// save waits until the cut's share of a savepoint is at its destination.
func (c *cut) save(ctx context.Context) (*checkpoint.TaskState, error) {
	part, err := c.saving.Wait()
	if err != nil {
		return nil, err
	}
	state, err := c.state.Spill(ctx, c.putSaved)
	state.Parts = []ref.Part{part}
	return &state, err
}

func (c *cut) awaitHooks(ctx context.Context) error {
	for _, wait := range c.waits {
		if err := wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) decline(id ref.CheckpointID, holdings registry.Holdings, reason checkpoint.Reason, cause error) {
	report := t.report(checkpoint.Decline, id)
	report.Holdings, report.Reason, report.Cause = &holdings, reason, checkpoint.CauseOf(cause)
	t.config.Send(report)
}
