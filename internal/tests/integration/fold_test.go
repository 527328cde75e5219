package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
)

// openToFold opens a small store that is due a base whenever its log has twice the live bytes.
func (s *site) openToFold(live int64) *kv {
	s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 256 << 10})
	s.options.Materialize.LogBytes = 2 * live
	return s.open()
}

func TestStoredBytesLevelOffBetweenRareCheckpoints(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const keys, size, live = 500, 200, 500 * 200
		store, random := s.openToFold(live), rand.NewChaCha8([32]byte{})
		for round := range 30 {
			store.fill(random, keys, size)
			ok(t, store.values.Set("round", fmt.Sprint(round)))
			synctest.Wait()
			if bytes := s.storedBytes(); bytes > 8*live {
				t.Fatalf("after %d rounds %d bytes are stored, for %d live", round, bytes, live)
			}
		}
		equal(t, "bases", store.Stats().Materializer.Materializations, 1)
		store.commit()
		ok(t, store.Close())
		round, _, err := s.open().values.Get("round")
		ok(t, err)
		equal(t, "the last round", round, "29")
	})
}

func TestStoredBytesLevelOffInOneLargeKeyGroup(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const keys, size, live = 500, 200, 500 * 200
		s.options.KeyGroups = 1
		store, random := s.openToFold(live), rand.NewChaCha8([32]byte{})
		for round := range 30 {
			store.fill(random, keys, size)
			synctest.Wait()
			if bytes := s.storedBytes(); bytes > 8*live {
				t.Fatalf("after %d rounds %d bytes are stored, for %d live", round, bytes, live)
			}
		}
	})
}

func TestWhatAFailedFoldStoredIsDeletedWithoutACut(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const keys, size, live = 500, 200, 500 * 200
		store, random := s.openToFold(live), rand.NewChaCha8([32]byte{})
		// Only a fold reads. This one waits for the writes to end, and fails after its first create.
		var reading, resumed atomic.Bool
		var first atomic.Pointer[string]
		resume := make(chan struct{})
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Op == faultstore.Read {
				reading.Store(true)
				<-resume
			} else if call.Op == faultstore.Create && resumed.Load() && !first.CompareAndSwap(nil, &call.Name) {
				return faultstore.ErrInjected
			}
			return call.Do()
		})
		for ; !reading.Load(); synctest.Wait() {
			store.fill(random, keys, size)
		}
		resumed.Store(true)
		close(resume)
		synctest.Wait()
		equal(t, "folds", store.Stats().Materializer.Folds, 0)
		left, err := s.Storage.List(t.Context(), *first.Load())
		ok(t, err)
		equal(t, "objects left", len(left), 0)
	})
}

func TestWritesDoNotOutrunASlowFold(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const keys, size, live = 500, 200, 500 * 200
		store, random := s.openToFold(live), rand.NewChaCha8([32]byte{})
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Op == faultstore.Read {
				time.Sleep(time.Millisecond)
			}
			return call.Do()
		})
		for round := range 30 {
			store.fill(random, keys, size)
			synctest.Wait()
			if bytes := s.storedBytes(); bytes > 10*live {
				t.Fatalf("after %d rounds %d bytes are stored, for %d live", round, bytes, live)
			}
		}
	})
}
