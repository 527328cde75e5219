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
