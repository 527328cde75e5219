package cairn

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
)

// acknowledge waits, off the owner's goroutine, until a cut is stored, and tells the coordinator how that ended.
func (s *Store) acknowledge(ctx context.Context, trigger Trigger, c *cut) {
	report := s.report(message.Acknowledge, trigger.ID)
	report.Holdings, report.Purged = &c.holdings, trigger.IsCheckpoint() && s.followsPurge(trigger.ID)
	var err error
	reason := checkpoint.UploadFailed
	if c.saving != nil {
		reason = checkpoint.SavepointFailed
		report.Saved, err = c.save(ctx)
	}
	if err == nil && trigger.IsCheckpoint() {
		report.State, err = s.store(ctx, c)
	}
	if err == nil {
		err = c.awaitHooks(ctx)
	}
	switch {
	case err == nil:
		s.send(report)
	case s.life.Err() != nil:
		s.decline(trigger.ID, c.holdings, checkpoint.TaskClosing, context.Cause(s.life))
	case c.saving == nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		s.decline(trigger.ID, c.holdings, checkpoint.TimedOut, err)
	default:
		s.decline(trigger.ID, c.holdings, reason, err)
	}
}

// store waits until the cut's share of a checkpoint is in storage.
func (s *Store) store(ctx context.Context, c *cut) (*manifests.TaskState, error) {
	// The segments are on their way already, so this upload runs beside theirs.
	state, err := s.spills.store(ctx, s.holder, c.spill, c.state)
	if err != nil {
		return nil, err
	}
	if state.Parts, err = c.keyed.Wait(ctx); err != nil {
		return nil, err
	}
	return &state, nil
}

// save waits until the cut's share of a savepoint is at its destination.
func (c *cut) save(ctx context.Context) (*manifests.TaskState, error) {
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

func (s *Store) decline(id CheckpointID, holdings registry.Holdings, reason checkpoint.Reason, cause error) {
	report := s.report(message.Decline, id)
	report.Holdings, report.Reason, report.Cause = &holdings, uint8(reason), message.CauseOf(cause)
	s.send(report)
}

// reportHoldings tells the coordinator what has been released, without a cut. Any goroutine may call it.
func (s *Store) reportHoldings() {
	holdings := s.holder.Holdings() // first, so that every cut from NextCut on is later
	report := s.report(message.Release, s.NextCut())
	report.Holdings = &holdings
	patiently(func() { s.send(report) }) // Close waits for the materializer, which calls this
}

// awaitReports waits until every cut so far has been reported. Only the owner may call it.
func (s *Store) awaitReports(ctx context.Context) error {
	s.mu.Lock()
	cuts := slices.Collect(maps.Values(s.inFlight))
	s.mu.Unlock()
	for _, c := range cuts {
		select {
		case <-c.reported:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Store) report(kind message.ReportKind, id CheckpointID) message.Report {
	return message.Report{Kind: kind, Task: s.info.Task, Attempt: s.info.Attempt, Checkpoint: id}
}
