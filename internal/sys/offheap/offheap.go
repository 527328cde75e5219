// Package offheap lends large buffers that the garbage collector does not see,
// so that it keeps no headroom for them and a memory budget means what it says.
//
// Address space is reused for as long as its pool is reachable: a stale slice may read
// wrong bytes, but cannot crash the process. Small buffers, and all buffers on systems
// other than Linux, come from the Go heap. Any goroutine may call the package.
package offheap

import (
	"math/bits"
	"runtime"
	"slices"
	"sync"
)

const (
	minMapped = 64 << 10
	hugePage  = 2 << 20
)

// Pool holds free buffers. A nil one lends from the Go heap.
type Pool struct {
	huge bool

	mu sync.Mutex
	// open lists the regions with a free buffer, by the logarithm of the buffers' size.
	open [bits.UintSize][]*region
	// regions finds the region of a buffer, by its first byte.
	regions map[*byte]*region
	warm    warmth
}

// region is a mapping that is divided into buffers of one size. But for Squeeze it goes
// back to the system only as a whole, since a huge page with a hole in it is huge no more.
type region struct {
	class int
	data  []byte
	free  [][]byte
	// The first so many free buffers have been given back one by one.
	squeezed int
	used     int
	warm     bool
}

// rank orders regions by how much it pays to fill them, so that the others empty.
func (r *region) rank() int {
	if r.warm {
		return 1
	}
	return 2 * r.used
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

// take returns nil if there is no pool, or the system has no more address space to give.
func (p *Pool) take(class int) []byte {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.open[class]) == 0 && !p.addRegion(class) {
		return nil
	}
	r := slices.MaxFunc(p.open[class], func(a, b *region) int { return a.rank() - b.rank() })
	if r.used++; r.warm {
		p.warm.remove(r)
	}
	buffer := r.free[len(r.free)-1]
	r.free, r.squeezed = r.free[:len(r.free)-1], min(r.squeezed, len(r.free)-1)
	if len(r.free) == 0 {
		p.open[class] = without(p.open[class], r)
	}
	return buffer
}

func (p *Pool) addRegion(class int) bool {
	size, regionSize := 1<<class, 1<<class
	if p.huge {
		regionSize = max(size, hugePage)
	}
	r := &region{data: mapPages(regionSize, p.huge), class: class}
	if r.data == nil {
		return false
	}
	runtime.AddCleanup(p, unmapPages, r.data)
	if p.regions == nil {
		p.regions = map[*byte]*region{}
	}
	r.free = slices.Collect(slices.Chunk(r.data, size))
	for _, buffer := range r.free {
		p.regions[&buffer[0]] = r
	}
	p.open[class] = append(p.open[class], r)
	return true
}

// Free takes back nil, or a buffer from Alloc with its start and capacity unchanged.
func (p *Pool) Free(buffer []byte) {
	size := cap(buffer)
	if size < minMapped || !canMap || size&1 == 1 {
		return
	}
	buffer = buffer[:size]
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.regions[&buffer[0]]
	if len(r.free) == 0 {
		p.open[r.class] = append(p.open[r.class], r)
	}
	if r.free, r.used = append(r.free, buffer), r.used-1; r.used == 0 {
		p.keepWarm(r)
	}
}

// Squeeze gives back the free buffers of the regions that are in use, for when their memory is wanted elsewhere.
func (p *Pool) Squeeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, regions := range p.open {
		for _, r := range regions {
			for ; r.used > 0 && r.squeezed < len(r.free); r.squeezed++ {
				dropPages(r.free[r.squeezed])
			}
		}
	}
}

// release gives an unused region's pages back. It lets go of the lock meanwhile, when nobody can take the region.
func (p *Pool) release(r *region) {
	p.open[r.class], r.squeezed = without(p.open[r.class], r), 0
	p.mu.Unlock()
	dropPages(r.data)
	p.mu.Lock()
	p.open[r.class] = append(p.open[r.class], r)
}

func without(regions []*region, r *region) []*region {
	return slices.DeleteFunc(regions, func(other *region) bool { return other == r })
}
