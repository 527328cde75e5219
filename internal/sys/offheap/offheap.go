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
	hugePage  = 2 << 20
	// maxWarm limits the free memory that a pool keeps resident, to save page faults.
	maxWarm = 8 << 20
)

var (
	// Random is for memory that is used in no order, and gains from huge pages.
	Random = &Pool{huge: true}
	// Sequential is for the rest. Its buffers' spare capacity costs no memory.
	Sequential = &Pool{}
)

// Pool holds free buffers.
type Pool struct {
	huge bool

	mu sync.Mutex
	// The lists are indexed by the logarithm of the buffers' size.
	warm, cold [bits.UintSize][][]byte
	warmBytes  int
}

// Alloc returns size bytes of arbitrary content.
func (p *Pool) Alloc(size int) []byte {
	if size < minMapped || !canMap {
		return make([]byte, size)
	}
	if buffer := p.take(bits.Len(uint(size - 1))); buffer != nil {
		return buffer[:size]
	}
	return make([]byte, size, size|1) // an odd capacity tells Free that it is not mapped
}

// take returns nil if the system has no more address space to give.
func (p *Pool) take(class int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	size := 1 << class
	if len(p.warm[class]) > 0 {
		p.warmBytes -= size
		return pop(&p.warm[class])
	}
	if len(p.cold[class]) == 0 {
		region := mapPages(max(size, hugePage), p.huge)
		if region == nil {
			return nil
		}
		for end := len(region); end > 0; end -= size {
			p.cold[class] = append(p.cold[class], region[end-size:end:end])
		}
	}
	return pop(&p.cold[class])
}

func pop(list *[][]byte) (buffer []byte) {
	last := len(*list) - 1
	buffer, *list = (*list)[last], (*list)[:last]
	return buffer
}

// Free takes back nil, or a buffer from Alloc with its start and capacity unchanged.
func (p *Pool) Free(buffer []byte) {
	size := cap(buffer)
	if size < minMapped || !canMap || size&1 == 1 {
		return
	}
	class := bits.Len(uint(size - 1))
	if p.keepWarm(class, buffer) {
		return
	}
	dropPages(buffer[:size])
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cold[class] = append(p.cold[class], buffer)
}

func (p *Pool) keepWarm(class int, buffer []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.warmBytes+cap(buffer) > maxWarm {
		return false
	}
	p.warmBytes += cap(buffer)
	p.warm[class] = append(p.warm[class], buffer)
	return true
}
