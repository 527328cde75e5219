package integration

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/storage"
)

// Whatever goes wrong with a savepoint's destination, the job's checkpoints must not notice.

// hang holds every call of one kind until its context ends.
func hang(store *faultstore.Store, op faultstore.Op) {
	store.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if call.Op == op {
			<-ctx.Done()
			return ctx.Err()
		}
		return call.Do()
	})
}

// newDestination returns the store that the site's tasks find under any location.
func (s *site) newDestination() *faultstore.Store {
	destination := faultstore.New(storage.NewMemory())
	s.options.OpenLocation = func(context.Context, string) (storage.Storage, error) { return destination, nil }
	return destination
}

func (c *cluster) beginSavepoint(destination storage.Storage, options cairn.SavepointOptions) *cairn.Pending {
	c.t.Helper()
	pending, err := c.Savepoint(c.t.Context(), destination, options)
	ok(c.t, err)
	return c.cutAt(pending, c.tasks...)
}

func TestADestinationThatATaskCannotOpenFailsOnlyTheSavepoint(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2) // its tasks can open only directories
		destination := storage.NewMemory()
		says(t, failureOf(t, c.beginSavepoint(destination, cairn.SavepointOptions{}), checkpoint.SavepointFailed), destination.Location())
		c.commit("a=1")
	})
}

func TestAHungDestinationLeavesUploadsForCheckpoints(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Uploads: 4})
		destination := s.newDestination()
		hang(destination, faultstore.Create)
		c := s.openCluster(6)
		c.commit(numbered(50, "1")...)
		saving := c.beginSavepoint(destination, cairn.SavepointOptions{})
		synctest.Wait()
		equal(t, "the time that a checkpoint takes", c.commit(numbered(50, "2")...).Duration, 0)
		select {
		case <-saving.Done():
			t.Fatal("the savepoint did not hang")
		default:
		}
	})
}

func TestALongSavepointDoesNotKeepTheGarbageOfOtherTasks(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		destination := s.newDestination()
		c := s.openCluster(2)
		c.commit(numbered(20, "1")...)
		release := c.hold(0)
		saving := c.beginSavepoint(destination, cairn.SavepointOptions{})
		settle()
		acknowledgement := release()[0]

		var stored [2]int
		for i := range stored {
			c.commitBases(numbered(20, fmt.Sprint(i))...)
			synctest.Wait()
			stored[i] = len(names(t, s, "data/"))
		}
		equal(t, "objects after one more base", stored[1], stored[0])
		ok(t, c.Receive(acknowledgement))
		completed(t, saving)
	})
}

// failSavepoint leaves the destination as one that the job has to tidy.
func failSavepoint(store *kv, destination *faultstore.Store, then func()) {
	store.t.Helper()
	store.commit("a=1")
	gate := destination.Hold(faultstore.Create, "")
	defer gate.Open()
	pending := store.beginSavepoint(destination, cairn.SavepointOptions{})
	<-gate.Reached
	then()
	pending.Cancel()
}

func TestADestinationThatIsRemovedAfterItWasTidiedIsNoTrouble(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store, destination := s.open(), faultstore.New(storage.NewMemory())
		failSavepoint(store, destination, func() {})
		synctest.Wait()
		destination.Fail(faultstore.List, "")
		time.Sleep(2 * time.Minute)
		ok(t, store.Health())
	})
}

func TestADestinationThatCannotBeTidiedHoldsUpNoDeleteAndIsGivenUp(t *testing.T) {
	for name, fault := range map[string]func(*faultstore.Store){
		"fails": func(d *faultstore.Store) { d.Fail(faultstore.List, "") },
		"hangs": func(d *faultstore.Store) { hang(d, faultstore.List) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				store, destination := s.open(), faultstore.New(storage.NewMemory())
				failSavepoint(store, destination, func() { fault(destination) })
				time.Sleep(10 * time.Minute)
				store.commitBase("a=2")
				synctest.Wait()
				s.wantClean()
				says(t, store.Health(), "failed savepoint", destination.Location())

				time.Sleep(time.Hour)
				ok(t, store.Health())
			})
		})
	}
}
