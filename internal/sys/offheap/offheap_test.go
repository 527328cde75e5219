package offheap

import (
	"bytes"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/statebackend"
)

func TestBuffersDoNotOverlapAndOutliveFree(t *testing.T) {
	sizes := []int{0, 100, minMapped, minMapped + 1, minMapped + 2, hugePage, maxWarm + 1}
	pools := Of(statebackend.NewBudget(1 << 30))
	for _, pool := range []*Pool{pools.Random, pools.Sequential, pools.Random, pools.Sequential, nil} {
		var buffers [][]byte
		for i, size := range sizes {
			buffers = append(buffers, pool.Alloc(size))
			copy(buffers[i], bytes.Repeat([]byte{byte(i)}, size))
		}
		for i, buffer := range buffers {
			if bytes.Count(buffer, []byte{byte(i)}) != sizes[i] {
				t.Errorf("the buffer of %d bytes was overwritten", sizes[i])
			}
			pool.Free(buffer)
			clear(buffer) // a stale use must not crash
		}
	}
	runtime.KeepAlive(pools)
}

func TestRegionsAreFilledAndFreedWhole(t *testing.T) {
	const perRegion, regions = hugePage / minMapped, maxWarm/hugePage + 2
	pool := &Pool{huge: true, warm: warmth{usual: maxWarm}}
	for range 2 {
		buffers := make([][]byte, regions*perRegion)
		for i := range buffers {
			buffers[i] = pool.Alloc(minMapped)
		}
		for _, buffer := range buffers {
			pool.Free(buffer)
		}
	}
	if canMap && (len(pool.regions) != regions*perRegion || pool.warm.bytes != maxWarm) {
		t.Errorf("%d buffers were mapped, and %d bytes stay warm", len(pool.regions), pool.warm.bytes)
	}
}

func TestWhatWasFreedLastStaysWarm(t *testing.T) {
	pool := &Pool{warm: warmth{usual: maxWarm}}
	pool.Free(pool.Alloc(hugePage))
	pool.Free(pool.Alloc(hugePage / 2))
	pool.Free(pool.Alloc(2 * hugePage))
	if canMap && pool.warm.bytes != 2*hugePage+hugePage/2 {
		t.Errorf("%d bytes stay warm", pool.warm.bytes)
	}
}

func TestSqueezeGivesBackOnlyWhatIsFree(t *testing.T) {
	pool := &Pool{huge: true}
	kept := pool.Alloc(minMapped)
	kept[0] = 1
	for range 2 {
		freed := pool.Alloc(minMapped)
		freed[0] = 1
		pool.Free(freed)
		if pool.Squeeze(); kept[0] != 1 || canMap && freed[0] != 0 {
			t.Errorf("the buffer in use begins with %d, and the free one with %d", kept[0], freed[0])
		}
	}
	runtime.KeepAlive(pool)
}

func TestABudgetHasPoolsOfItsOwnInProportion(t *testing.T) {
	large, small := statebackend.NewBudget(1<<30), statebackend.NewBudget(32<<20)
	warm := func() (bytes [2]int) {
		for i, budget := range []*statebackend.Budget{large, small} {
			bytes[i] = Of(budget).Sequential.warm.bytes
		}
		return bytes
	}
	for _, pool := range []*Pool{Of(large).Sequential, Of(small).Sequential} {
		pool.Free(pool.Alloc(1 << 20))
		pool.Free(pool.Alloc(4 << 20))
	}
	if got := warm(); canMap && got != [2]int{5 << 20, 1 << 20} {
		t.Errorf("%d bytes stay warm", got)
	}
	if Of(large).Cool(); canMap && warm() != [2]int{0, 1 << 20} {
		t.Errorf("%d bytes stay warm after the first has cooled", warm())
	}
}

// cycle takes so many huge pages at once, and frees them.
func cycle(pool *Pool, pages int) {
	buffers := make([][]byte, pages)
	for i := range buffers {
		buffers[i] = pool.Alloc(hugePage)
	}
	for _, buffer := range buffers {
		pool.Free(buffer)
	}
}

func wantWarm(t *testing.T, pool *Pool, pages int) {
	t.Helper()
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if canMap && pool.warm.bytes != pages*hugePage {
		t.Errorf("%d pages are warm, want %d", pool.warm.bytes/hugePage, pages)
	}
}

func TestWarmMemoryFollowsWhatIsSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := &Pool{warm: warmth{usual: hugePage}}
		pool.Spare(4 * hugePage)
		cycle(pool, 8)
		wantWarm(t, pool, 5)
		pool.Spare(2 * hugePage)
		wantWarm(t, pool, 3)
		pool.Spare(-hugePage)
		wantWarm(t, pool, 1)

		pool.Spare(4 * hugePage)
		Pools{pool, pool}.Cool()
		cycle(pool, 8)
		wantWarm(t, pool, 1)
	})
}

func TestSparedMemoryStaysOnlyWhileItIsReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := &Pool{warm: warmth{usual: hugePage}}
		pool.Spare(100 * hugePage)
		for _, pages := range []int{8, 3} {
			for range 12 {
				cycle(pool, pages)
				time.Sleep(fadeAfter / 3)
			}
			synctest.Wait()
			wantWarm(t, pool, pages)
		}
		time.Sleep(2 * fadeAfter)
		synctest.Wait()
		wantWarm(t, pool, 1)
	})
}
