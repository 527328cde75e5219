// Package offheap lends large buffers that the garbage collector does not see,
// so that it keeps no headroom for them and a memory budget means what it says.
//
// Address space is reused and never unmapped: a stale slice may read wrong
// bytes, but cannot crash the process. Small buffers, and all buffers on systems
// other than Linux, come from the Go heap. Any goroutine may call the package.
package offheap

import (
	"math/bits"
	"sync"
)

const (
	minMapped = 64 << 10
	// maxWarm limits the free memory that stays resident, to save page faults.
	maxWarm = 12 << 20
)

// The lists are indexed by the logarithm of the buffers' size.
var free struct {
	sync.Mutex
	warm, cold [bits.UintSize][][]byte
	warmBytes  int
}

// Alloc returns size bytes of arbitrary content. Spare capacity costs no
// memory until it is written.
func Alloc(size int) []byte {
	if size < minMapped || !canMap {
		return make([]byte, size)
	}
	class := bits.Len(uint(size - 1))
	buffer := reuse(class)
	if buffer == nil {
		buffer = mapPages(1 << class)
	}
	if buffer == nil {
		return make([]byte, size, size|1) // an odd capacity tells Free that it is not mapped
	}
	return buffer[:size]
}

func reuse(class int) []byte {
	free.Lock()
	defer free.Unlock()
	buffer := pop(&free.warm[class])
	if buffer == nil {
		return pop(&free.cold[class])
	}
	free.warmBytes -= cap(buffer)
	return buffer
}

func pop(list *[][]byte) []byte {
	last := len(*list) - 1
	if last < 0 {
		return nil
	}
	buffer := (*list)[last]
	*list = (*list)[:last]
	return buffer
}

// Free takes back a buffer from Alloc, with its start and capacity unchanged, or nil.
func Free(buffer []byte) {
	size := cap(buffer)
	if size < minMapped || !canMap || size&1 == 1 {
		return
	}
	class := bits.Len(uint(size - 1))
	free.Lock()
	defer free.Unlock()
	if free.warmBytes+size <= maxWarm {
		free.warmBytes += size
		free.warm[class] = append(free.warm[class], buffer)
		return
	}
	free.Unlock()
	dropPages(buffer[:size])
	free.Lock()
	free.cold[class] = append(free.cold[class], buffer)
}
