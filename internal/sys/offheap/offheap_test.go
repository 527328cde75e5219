package offheap

import (
	"bytes"
	"testing"
)

func TestBuffersDoNotOverlapAndOutliveFree(t *testing.T) {
	sizes := []int{0, 100, minMapped, minMapped + 1, minMapped + 2, hugePage, maxWarm + 1}
	for _, pool := range []*Pool{Random, Sequential, Random, Sequential} {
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
}

func TestRegionsAreFilledAndFreedWhole(t *testing.T) {
	const perRegion, regions = hugePage / minMapped, maxWarm/hugePage + 2
	pool := &Pool{huge: true}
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
	pool := &Pool{}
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
}
