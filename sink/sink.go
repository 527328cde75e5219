package sink

import (
	"context"
	"errors"

	"github.com/cairn-state/cairn"
)

// triesAtStart keeps an unusable target from holding Attach up for all of Policy.GiveUpAfter.
const triesAtStart = 4

// Sink is a writer with a committer of its own.
type Sink[R any] struct {
	*Writer[R]
	*Committer
}

// Attach sets a sink up on a standalone store, for the rest of the store's life.
// It returns once the output that was pending in the restored checkpoint is
// committed; after an error, close the store. The store's Finish, and a savepoint
// that stops it, wait until all output is committed.
//
// Any number of stores may write to one target, since each has its own stream.
func Attach[R any](ctx context.Context, store *cairn.Store, config Config[R]) (*Sink[R], error) {
	if err := config.validate(store, true); err != nil {
		return nil, named(config.Name, err)
	}
	if store.Info().Parallelism > 1 {
		return nil, named(config.Name, errors.New("the store is one of several tasks; use NewWriter and NewCommitter"))
	}
	writer, err := NewWriter(store, config)
	if err != nil {
		return nil, err
	}
	committer, err := NewCommitter(store, config, func(_ context.Context, _ int, request Request) (Report, error) { return writer.Answer(request) })
	if err != nil {
		return nil, err
	}
	s, err := committer.await(ctx, func(s status) bool { return s.settled > 0 || s.failures >= triesAtStart })
	if err != nil {
		return nil, err
	}
	if s.settled == 0 {
		return nil, s.trouble
	}
	return &Sink[R]{Writer: writer, Committer: committer}, nil
}
