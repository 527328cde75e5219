package offheap

import (
	"bytes"
	"runtime"
	"testing"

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
	pool := &Pool{huge: true, maxWarm: maxWarm}
	for range 2 {
		buffers := make([][]byte, regions*perRegion)
		for i := range buffers {
			buffers[i] = pool.Alloc(minMapped)
		}
		for _, buffer := range buffers {
			pool.Free(buffer)
		}
	}
	if canMap && (len(pool.regions) != regions*perRegion || pool.warmBytes != maxWarm) {
		t.Errorf("%d buffers were mapped, and %d bytes stay warm", len(pool.regions), pool.warmBytes)
	}
}

func TestWhatWasFreedLastStaysWarm(t *testing.T) {
	pool := &Pool{maxWarm: maxWarm}
	pool.Free(pool.Alloc(hugePage))
	pool.Free(pool.Alloc(hugePage / 2))
	pool.Free(pool.Alloc(2 * hugePage))
	if canMap && pool.warmBytes != 2*hugePage+hugePage/2 {
		t.Errorf("%d bytes stay warm", pool.warmBytes)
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
			bytes[i] = Of(budget).Sequential.warmBytes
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
