package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/storage"
)

// Savepoint saves each partition that this worker has under "partition-N" of
// destination, and returns those that it saved, even with an error. Call it on
// every worker with one destination; the savepoint is whole once all partitions are in it.
//
// With options.Stop a saved partition handles nothing more, and the worker takes
// on no others. It stays in the group, so that none moves to a worker that has yet
// to stop: end the Run of each only when all have stopped. If only some partitions
// stopped, calling it again stops the others.
func (r *Runner[S]) Savepoint(ctx context.Context, destination storage.Storage, options cairn.SavepointOptions) (saved []int32, err error) {
	if destination == nil {
		return nil, errors.New("a savepoint needs a destination")
	}
	// The number lets the command line tell whether the savepoint is whole.
	defer func() {
		if len(saved) > 0 {
			_, claimErr := partitioned.Claim(ctx, destination, r.PartitionCount())
			err = errors.Join(err, claimErr)
		}
	}()
	if !options.Stop {
		return saveEach(ctx, r.held(), destination, options)
	}
	// A rebalance may bring more partitions while the first ones are being saved.
	for err == nil {
		running := r.runningOrClose()
		if len(running) == 0 {
			break
		}
		var stopped []int32
		stopped, err = saveEach(ctx, running, destination, options)
		saved = append(saved, stopped...)
	}
	slices.Sort(saved)
	return saved, err
}

// runningOrClose returns the tenures that have not stopped. If there is none, it refuses new ones.
func (r *Runner[S]) runningOrClose() (running []*tenure[S]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range r.owned {
		if !t.stopped.Load() {
			running = append(running, t)
		}
	}
	r.closed = r.closed || len(running) == 0
	return running
}

func saveEach[S any](ctx context.Context, tenures []*tenure[S], destination storage.Storage, options cairn.SavepointOptions) (saved []int32, err error) {
	failures := make([]error, len(tenures))
	var saving sync.WaitGroup
	for i, t := range tenures {
		saving.Go(func() { failures[i] = t.named(t.savepoint(ctx, destination, options)) })
	}
	saving.Wait()
	for i, t := range tenures {
		if failures[i] == nil {
			saved = append(saved, t.number)
		}
	}
	return saved, errors.Join(failures...)
}

func (t *tenure[S]) savepoint(ctx context.Context, root storage.Storage, options cairn.SavepointOptions) error {
	destination, err := partitioned.Part(root, t.number)
	if err != nil {
		return err
	}
	var pending *cairn.Pending
	err = t.do(ctx, func(s *session[S]) (err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.life, cancel)()
		if err := s.flush(ctx); err != nil {
			return fmt.Errorf("publish what has been emitted: %w", err)
		}
		pending, err = s.store.Savepoint(ctx, destination, options)
		if options.Stop && err == nil {
			s.ended = cairn.ErrStopped
			t.stopped.Store(true)
		} else if options.Stop && pending != nil {
			// The store may have stopped all the same, and would take no more checkpoints.
			s.ended = fmt.Errorf("%w by a stop that failed: %w", errInterrupted, err)
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = pending.Wait(ctx)
	return err
}
