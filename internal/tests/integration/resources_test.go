package integration

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/materializer"
)

func TestStoresShareOneMemoryBudget(t *testing.T) {
	const budget = 4 << 20
	s := onPebble(t)
	s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: budget})
	c := s.openCluster(4)
	c.commit(noise("k", 3*budget/2000, 2000)...)
	var used int64
	for _, task := range c.tasks {
		used += task.Stats().Changelog.MemoryBytes
	}
	if used == 0 || used > budget {
		t.Fatalf("four stores hold %d bytes, with a budget of %d", used, budget)
	}
}

func TestUploadsShareABoundedPool(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Uploads: 3})
		c := s.openCluster(12)
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Is(faultstore.Create, "data/") {
				time.Sleep(time.Second)
			}
			return call.Do()
		})
		equal(t, "the time for 12 uploads, 3 at once", c.commit(numbered(500, "x")...).Duration, 4*time.Second)
	})
}

func TestMaterializationsAreStaggered(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var mu sync.Mutex
		seconds := map[int]bool{}
		s.options.Materialize.Every = time.Minute
		s.options.Listener.MaterializationEnded = func(cairn.TaskID, materializer.Result) {
			mu.Lock()
			defer mu.Unlock()
			seconds[time.Now().Second()] = true
		}
		c := s.openCluster(8)
		c.commit(numbered(500, "x")...)
		time.Sleep(time.Minute + time.Second)
		c.close()
		equal(t, "different seconds in which a base was stored", len(seconds), 8)
	})
}
