package table

import (
	"math/bits"

	"github.com/cairn-state/cairn/internal/sys/offheap"
)

const (
	alignment  = 8
	offsetBits = 15
	minChunk   = 1 << 10
	maxChunk   = alignment << offsetBits

	// MaxSize is the highest limit that a table supports: half of what an address can reach.
	MaxSize int64 = alignment << 31
)

// address is a chunk's number, from 1, and an aligned offset within it.
type address uint32

// arena is a queue of chunks. Entries are added to the newest, and leave when
// the oldest is swept, so free space never fragments.
type arena struct {
	// chunks is indexed by number less one. A chunk's length is the part in use.
	chunks [][]byte
	queue  []int // numbers, oldest first
	unused []int
	// head is the number of the chunk being filled, or 0.
	head     int
	maxChunk int
	// size counts the chunks in the queue, and garbage the dead entries in them.
	size, garbage int
}

func (a *arena) at(addr address) entry {
	return a.chunks[addr>>offsetBits-1][addr&(1<<offsetBits-1)*alignment:]
}

func addressOf(number, offset int) address {
	return address(number)<<offsetBits | address(offset/alignment)
}

func (a *arena) alloc(size int) address {
	number := a.head
	if number == 0 || len(a.chunks[number-1])+size > cap(a.chunks[number-1]) {
		if size > a.maxChunk/4 && size > minChunk/4 {
			number = a.addChunk(size) // of its own
		} else {
			number = a.addChunk(min(a.maxChunk, max(minChunk, 1<<bits.Len(uint(max(size, a.size/8))))))
			a.head = number
		}
	}
	chunk := a.chunks[number-1]
	a.chunks[number-1] = chunk[:len(chunk)+size]
	return addressOf(number, len(chunk))
}

func (a *arena) addChunk(size int) int {
	number := a.newChunk(size)
	a.enqueue(number)
	return number
}

// newChunk returns the number of a chunk that is not yet in the queue.
func (a *arena) newChunk(size int) int {
	if len(a.unused) == 0 {
		a.chunks = append(a.chunks, nil)
		a.unused = append(a.unused, len(a.chunks))
	}
	number := a.unused[len(a.unused)-1]
	a.unused = a.unused[:len(a.unused)-1]
	a.chunks[number-1] = offheap.Random.Alloc(size)[:0]
	return number
}

func (a *arena) enqueue(number int) {
	a.queue = append(a.queue, number)
	a.size += cap(a.chunks[number-1])
}

func (a *arena) kill(e entry) {
	e.setKind(dead)
	a.garbage += e.size()
}

// takeOldest removes a chunk from the queue. It stays readable until dropChunk.
func (a *arena) takeOldest() (number int, chunk []byte) {
	number, a.queue = a.queue[0], a.queue[1:]
	if number == a.head {
		a.head = 0
	}
	return number, a.chunks[number-1]
}

// dropChunk frees a chunk in which every entry is dead.
func (a *arena) dropChunk(number int) {
	chunk := a.chunks[number-1]
	a.size -= cap(chunk)
	a.garbage -= len(chunk)
	offheap.Random.Free(chunk)
	a.chunks[number-1] = nil
	a.unused = append(a.unused, number)
}

func (a *arena) free() {
	for _, chunk := range a.chunks {
		offheap.Random.Free(chunk)
	}
}
