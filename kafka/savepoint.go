package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/storage"
)

// Savepoint saves each partition that this worker has under "partition-N" of
// destination, and returns those that it saved, even with an error. Call it on
// every worker with one destination; the savepoint is whole once all partitions are in it.
//
// With options.Stop a saved partition handles nothing more, and the worker takes
// on no others. It stays in the group, so that none moves to a worker that has yet
// to stop: end the Run of each only when all have stopped.
func (r *Runner[S]) Savepoint(ctx context.Context, destination storage.Storage, options cairn.SavepointOptions) (saved []int32, err error) {
	if destination == nil {
		return nil, errors.New("a savepoint needs a destination")
	}
	tenures := r.held()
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
	if err = errors.Join(failures...); err == nil && options.Stop {
		r.refuseNew()
	}
	return saved, err
}

func (t *tenure[S]) savepoint(ctx context.Context, root storage.Storage, options cairn.SavepointOptions) error {
	destination, err := partitionOf(root, t.number)
	if err != nil {
		return err
	}
	var pending *cairn.Pending
	err = t.do(ctx, func(s *session[S]) (err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.life, cancel)()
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
