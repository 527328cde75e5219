package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/storage"
)

// Checkpoint cuts a standalone store now, and returns while the upload runs in
// the background. The state is durable once [Pending.Wait] returns nil. With 64
// in flight already it gives ErrBusy, and after Finish it gives ErrStopped.
func (s *Store) Checkpoint(ctx context.Context) (*Pending, error) {
	if s.standalone && s.Err() == nil && s.task.Finished() {
		return nil, fmt.Errorf("no checkpoint holds what is written after Finish: %w", ErrStopped)
	}
	return s.cutNow(ctx, func() (*Pending, error) { return s.job.Checkpoint() })
}

// Savepoint cuts a standalone store, and returns while a self-contained copy is
// written to an empty destination. It first lists the destination, under ctx;
// to keep even that off the owner's goroutine, call it on [Store.Job] instead.
// With options.Stop it returns only once the stop is complete and its output committed.
func (s *Store) Savepoint(ctx context.Context, destination storage.Storage, options SavepointOptions) (*Pending, error) {
	pending, err := s.cutNow(ctx, func() (*Pending, error) { return s.job.Savepoint(ctx, destination, options) })
	if err == nil && options.Stop {
		err = s.drain(ctx, pending)
	}
	return pending, err
}

// Job returns the store's job, or nil if that is in another process. Through it,
// any goroutine can ask a standalone store for a cut, which the owner takes in RunDue.
func (s *Store) Job() *Job { return s.job }

func (s *Store) cutNow(ctx context.Context, trigger func() (*Pending, error)) (*Pending, error) {
	if !s.standalone {
		return nil, errNotStandalone
	}
	if err := errors.Join(ctx.Err(), s.Err()); err != nil {
		return nil, err
	}
	pending, err := trigger()
	if err != nil {
		return nil, err
	}
	// Due was raised for this trigger, and stays so: it may stand for other work too.
	if _, err := s.task.CutWaiting(); err != nil {
		return nil, err
	}
	return pending, nil
}

// Cut captures the task's state at a barrier, and returns while it is uploaded.
// Call it once the trigger has arrived on every input, then send the trigger on.
// A trigger that is repeated, or older than one already cut, is ignored.
func (s *Store) Cut(trigger Trigger) error {
	if trigger == (Trigger{}) {
		return errors.New("the trigger is empty; pass on one that a source's RunDue returned")
	}
	return s.task.Cut(trigger)
}

// Decline refuses a barrier, in place of Cut. It counts as a failed checkpoint.
func (s *Store) Decline(trigger Trigger, cause error) { s.task.Decline(trigger, cause) }

// Receive takes a command for a task whose job is in another process. It does not block.
func (s *Store) Receive(command Command) { s.task.Receive(command) }

// Finish says that the task has reached the end of its input, and waits until its
// last state is stored. That state stands for the task in all later checkpoints,
// and no later write is in any. A standalone store also completes the last
// checkpoint, and waits until its output is committed.
func (s *Store) Finish(ctx context.Context) error {
	if err := s.task.Finish(ctx); err != nil || !s.standalone {
		return err
	}
	pending, err := s.job.Checkpoint()
	if err != nil {
		return err
	}
	return s.drain(ctx, pending)
}

func (s *Store) drain(ctx context.Context, last *Pending) error {
	result, err := last.Wait(ctx)
	if err != nil {
		return err
	}
	for _, drain := range s.drains {
		if err := drain(ctx, result.ID); err != nil {
			return fmt.Errorf("checkpoint %d is complete, but not its output, which the next Open finishes: %w", result.ID, err)
		}
	}
	return nil
}
