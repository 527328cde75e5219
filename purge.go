package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/materializer"
)

// Purge erases what has been deleted, overwritten or has expired. Once the checkpoints
// from before it are no longer retained, no trace of that is in the location or the
// working directory. Savepoints are the user's, and stay as they are.
//
// It rewrites and uploads all of the task's keyed state, so gather many deletes for one
// call. Call it between records. A standalone store also completes a checkpoint.
// In a job it is durable with the next checkpoint, as a write is. Tasks share objects
// after a change of parallelism, so purge every task of the operator.
//
// It waits for a savepoint that is being written. In a job it gives ErrMaterializationSkipped
// while the latest base is unconfirmed; call it again after the next checkpoint.
func (s *Store) Purge(ctx context.Context) error {
	for tries := 1; ; tries++ {
		err := s.rebuild(ctx)
		// A checkpoint opens the guard, though a run that was owed may then go first.
		again := s.standalone && errors.Is(err, ErrMaterializationSkipped) && tries < purgeTries
		if err != nil && !again {
			return fmt.Errorf("purge: %w", cmp.Or(s.Err(), err))
		}
		if !s.standalone {
			return nil
		}
		pending, err := s.Checkpoint(ctx)
		if err == nil {
			_, err = pending.Wait(ctx)
		}
		if err != nil || !again {
			return err
		}
	}
}

const purgeTries = 4

// rebuild gives later cuts a base of live entries alone, and no log.
func (s *Store) rebuild(ctx context.Context) error {
	if err := cmp.Or(s.Err(), ctx.Err()); err != nil {
		return err
	}
	if err := s.cutting.Enter(); err != nil {
		return err
	}
	defer s.cutting.Leave()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	for _, open := range s.materializer.Stats().Open {
		if open.Phase == materializer.Adopted || open.Phase == materializer.Named { // the rewrite would be in vain
			return fmt.Errorf("%w: ID %d is %s", ErrMaterializationSkipped, open.ID, open.Phase)
		}
	}
	if err := s.purgeKeyed(ctx); err != nil {
		return err
	}
	if err := s.materializer.Renew(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	s.purged = new(s.nextCut)
	s.mu.Unlock()
	if s.dir == nil {
		return nil
	}
	return s.dir.RemoveStale()
}

func (s *Store) purgeKeyed(ctx context.Context) error {
	if err := s.states.EnterToWrite(); err != nil {
		return err
	}
	defer s.states.Guard().Leave()
	if err := s.states.RemoveExpired(ctx); err != nil {
		return err
	}
	return s.keyed.Backend.Purge(ctx)
}

// followsPurge reports whether a cut may be the first after a purge to complete.
func (s *Store) followsPurge(id CheckpointID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.purged != nil && id >= *s.purged && (s.completed == nil || *s.completed < *s.purged)
}
