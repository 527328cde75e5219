package integration

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func TestEveryCallAfterCloseIsAnError(t *testing.T) {
	store := onPebble(t).open()
	ok(t, store.Close())
	ok(t, store.Close())
	_, checkpointErr := store.Checkpoint(t.Context())
	_, savepointErr := store.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{})
	_, dueErr := store.RunDue()
	job := store.Job()
	_, triggerErr := job.Checkpoint()
	_, openErr := job.OpenTask(t.Context(), store.Info().Task)
	for _, err := range []error{
		checkpointErr, savepointErr, dueErr, store.values.Set("a", "1"), store.Health(),
		store.Materialize(t.Context()), store.Finish(t.Context()), store.Cut(cairn.Trigger{ID: 9, Epoch: 1}),
		triggerErr, openErr, job.Failover(store.Info().Task), job.Health(),
	} {
		is(t, err, cairn.ErrClosed)
	}
	equal(t, "checkpoints", store.Stats().Checkpoints.Completed, 0)
}

func TestOtherGoroutinesMayCallAStoreWhileItCloses(t *testing.T) {
	store := onPebble(t).open()
	store.commit("a=1")
	var started, callers sync.WaitGroup
	for _, call := range []func(){
		func() { store.Stats() },
		func() { _ = store.Health() },
		func() { _ = store.Materialize(t.Context()) },
		func() { _, _ = store.Job().Checkpoint() },
		func() {
			store.Receive(sealed.In[cairn.Command](message.Command{Epoch: 1, Completed: new(cairn.CheckpointID(1))}))
		},
	} {
		started.Add(1)
		callers.Go(func() {
			started.Done()
			for open := true; open; call() {
				open = store.Job().Err() == nil
			}
		})
	}
	started.Wait()
	ok(t, store.Close())
	callers.Wait()
	is(t, store.Err(), cairn.ErrClosed)
}

func TestFinishEndsWithItsContextWhileASavepointHangs(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store, destination := s.open(), faultstore.New(storage.NewMemory())
		store.set("a=1")
		gate := destination.Hold(faultstore.Create, "")
		defer gate.Open()
		saving := store.beginSavepoint(destination, cairn.SavepointOptions{})

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		started := time.Now()
		is(t, store.Finish(ctx), context.DeadlineExceeded)
		equal(t, "the time that Finish took", time.Since(started), time.Second)

		gate.Open()
		completed(t, saving)
		store.set("a=2")
		ok(t, store.Finish(t.Context()))
		ok(t, store.Close())
		s.wantRestored("a=2")
	})
}

func TestFinishIsAnErrorOnceAFinishedTaskHasEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		for _, task := range c.tasks {
			ok(t, task.Finish(t.Context()))
			ok(t, task.Finish(t.Context()))
		}
		ok(t, c.tasks[0].Close())
		is(t, c.tasks[0].Finish(t.Context()), cairn.ErrClosed)
		ok(t, c.Failover(opTask(1)))
		synctest.Wait()
		is(t, c.tasks[1].Finish(t.Context()), cairn.ErrStaleAttempt)
	})
}

func TestAChangeThatStopsHalfWayShowsInErrAndHealth(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		m, err := state.NewMap(store, "maps", codec.String, codec.Int, codec.JSON[float64]())
		ok(t, err)
		ok(t, errors.Join(m.Put("source", 1, 1), m.Put("source", 2, 1), m.Put("target", 2, 1)))
		says(t, m.Merge(func(_, _ float64) float64 { return math.NaN() }, "target", "source"), "NaN")
		is(t, store.Err(), cairn.ErrBroken)
		is(t, store.Health(), cairn.ErrBroken)
	})
}

func TestWaitGivesAResultThatIsThereEvenIfItsContextHasEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		pending := s.open().begin("a=1")
		<-pending.Done()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for range 64 {
			_, err := pending.Wait(ctx)
			ok(t, err)
		}
	})
}

func TestACheckpointAfterFinishIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		ok(t, store.Finish(t.Context()))
		_, err := store.Checkpoint(t.Context())
		is(t, err, cairn.ErrStopped)
		says(t, store.Cut(cairn.Trigger{}), "empty")
	})
}

func TestACutInsideATimerCallbackFailsAndLosesNoTimer(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		timers, err := state.NewEventTimers(store, "timers", codec.String)
		ok(t, errors.Join(err, timers.Set("a", 5)))
		says(t, timers.Advance(5, func(string, int64) error {
			_, err := store.Checkpoint(t.Context())
			return err
		}), "inside a callback")
		store.commit()
		at, _, err := timers.Next()
		ok(t, err)
		equal(t, "the next timer", at, 5)
	})
}
