package replica

import (
	"context"

	"go.uber.org/atomic"
)

// rebaseLaps bounds how often a new database runs after the current one before it takes over.
const rebaseLaps = 4

// rebase builds a database on a newer base, while the current one goes on following the log.
// Both hold the same state, but only the new one shares its tables with what is stored.
type rebase struct {
	cancel context.CancelFunc
	// goal is where the current database is.
	goal atomic.Pointer[position]

	done  chan struct{}
	built *database
	err   error
}

func (r *Replica) startRebase(to position, round uint64) {
	ctx, cancel := context.WithCancel(context.Background())
	b := &rebase{cancel: cancel, done: make(chan struct{})}
	b.goal.Store(&to)
	r.rebase = b
	r.background.Go(func() {
		defer r.wake.Raise()
		defer close(b.done)
		defer cancel()
		if b.built, b.err = r.build(ctx, to, round); b.err != nil {
			return
		}
		for lap, reached := 0, &to; lap < rebaseLaps; lap++ {
			goal := b.goal.Load()
			// Whatever fails here is tried again when the database takes over.
			if goal == reached || !b.built.leadsTo(*goal) || b.built.advance(ctx, ctx, *goal) != nil {
				return
			}
			reached = goal
		}
	})
}

func (b *rebase) finished() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// endRebase waits for the rebase, and returns its database if that leads to a position.
// Otherwise the next build still finds the tables that it has downloaded.
func (r *Replica) endRebase(ctx context.Context, to position) (*database, error) {
	b := r.rebase
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if r.rebase = nil; b.built.leadsTo(to) {
		return b.built, nil
	}
	if b.built != nil {
		b.built.close()
	}
	return nil, b.err
}

// dropRebase gives up the rebase, if there is one.
func (r *Replica) dropRebase() {
	if r.rebase != nil {
		r.rebase.cancel()
		_, _ = r.endRebase(context.Background(), position{}) // nothing leads there
	}
}

// reach brings the current database to a position, or replaces it with one that is there.
// A rebase that has failed holds nothing up, and its error is returned apart.
func (r *Replica) reach(ctx context.Context, to position, round uint64) (rebaseErr, err error) {
	if r.current.isBroken() {
		r.current.spoiled = true
		r.dropRebase() // it has links to the same tables
		r.soundTables.Clear()
	}
	if b := r.rebase; b != nil && (b.finished() || !r.current.leadsTo(to)) {
		var built *database
		if built, rebaseErr = r.endRebase(ctx, to); built != nil {
			r.setCurrent(built)
		}
	}
	if r.current.leadsTo(to) {
		return rebaseErr, r.current.advance(ctx, r.life, to)
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	built, err := r.build(ctx, to, round)
	if err == nil {
		r.setCurrent(built)
	}
	return nil, err
}
