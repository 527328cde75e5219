package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/storage"
)

// standaloneOperator names the one operator of a standalone store.
const standaloneOperator = "main"

// Open returns a standalone store, restored from the latest checkpoint at the
// location, or empty if there is none. It takes the location over from any former
// owner. The store is a job of one task, whose operator is named "main".
func Open(ctx context.Context, options Options) (*Store, error) {
	return openStandalone(ctx, options, nil)
}

func openStandalone(ctx context.Context, options Options, from *Follower) (*Store, error) {
	job, err := OpenJob(ctx, options, JobOptions{Operators: []Operator{{Name: standaloneOperator, Parallelism: 1, Source: true}}})
	if err != nil {
		return nil, err
	}
	store, err := job.openTask(ctx, TaskID{Operator: standaloneOperator}, from)
	if err != nil {
		return nil, errors.Join(err, job.Close())
	}
	store.standalone = true
	return store, nil
}

// Checkpoint cuts a standalone store now, and returns while the upload runs in
// the background. The state is durable once [Pending.Wait] returns nil. With 64
// in flight already it gives ErrBusy, and after Finish it gives ErrStopped.
func (s *Store) Checkpoint(ctx context.Context) (*Pending, error) {
	if s.standalone && s.Err() == nil && s.finalReport() != nil {
		return nil, errFinished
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
	if err := s.cutting.Enter(); err != nil {
		return nil, err
	}
	defer s.cutting.Leave()
	pending, err := trigger()
	if err != nil {
		return nil, err
	}
	// Due was raised for this trigger, and stays so: it may stand for other work too.
	if _, err := s.cutWaiting(); err != nil {
		return nil, err
	}
	return pending, nil
}

func (s *Store) drain(ctx context.Context, last *Pending) error {
	result, err := last.Wait(ctx)
	if err != nil {
		return err
	}
	for _, h := range s.attached() {
		if h.Drain == nil {
			continue
		}
		if err := h.Drain(ctx, result.ID); err != nil {
			return fmt.Errorf("checkpoint %d is complete, but not its output, which the next Open finishes: %w", result.ID, err)
		}
	}
	return nil
}
