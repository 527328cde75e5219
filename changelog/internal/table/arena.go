package table

import (
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
)

const (
	alignment  = 8
	offsetBits = 15
	minChunk   = 512
	maxChunk   = alignment << offsetBits

	// MaxSize is the highest limit that a table supports: half of what an address can reach.
	MaxSize int64 = alignment << 31
)

// address is a chunk's number, from 1, and an aligned offset within it.
type address uint32

func addressOf(number, offset int) address {
	return address(number)<<offsetBits | address(offset/alignment)
}

func (a address) chunk() int  { return int(a >> offsetBits) }
func (a address) offset() int { return int(a&(1<<offsetBits-1)) * alignment }

// numbered hands out small numbers, from 1, for values.
type numbered[T any] struct {
	values []T
	unused []int
}

func (n *numbered[T]) add(value T) int {
	if len(n.unused) == 0 {
		n.values = append(n.values, make([]T, max(1, 2-len(n.values)))...)
		n.unused = append(n.unused, len(n.values)-1)
	}
	number := n.unused[len(n.unused)-1]
	n.unused, n.values[number] = n.unused[:len(n.unused)-1], value
	return number
}

func (n *numbered[T]) remove(number int) {
	var zero T
	n.values[number], n.unused = zero, append(n.unused, number)
}

// chunk holds entries of one shard, end to end.
type chunk struct {
	// data is the part in use.
	data []byte
	// newest is at least the stamp of any entry.
	newest segment.Stamp
	// While the shard has applied just dirtyAt, the last sweep has left only dirty entries, and no other is due.
	dirtyAt segment.Stamp
	// A batch reads the first frozenSize bytes, until the shard has applied frozenUntil.
	frozenUntil segment.Stamp
	frozenSize  int32
	// garbage is the size of the dead entries.
	garbage int32
	size    int32
	shard   uint8
	// alone is set if the chunk was made for one large entry.
	alone bool
	// seats is set while the chunk is part of a seating.
	seats bool
	// deletes is set if an entry is there for the sake of a delete, which a batch will make needless.
	deletes bool
	// states has the stateBit of every entry.
	states uint64
	// next is the chunk behind it in the queue.
	next int
}

func stateBit(key []byte) uint64 { return 1 << (bytekey.StateOf(key) % 64) }

// arena is a queue of chunks. Entries are added at the end of a chunk, and a chunk
// is freed as a whole, so free space never fragments.
type arena struct {
	offheap.Pools
	chunks numbered[chunk]
	// So many chunks are queued, from first to last, in the order in which Trim comes to them.
	queued, first, last int
	maxChunk            int
	// size adds up that of the chunks, and seats that of the seats among them. Free seats are not garbage.
	size, seats, garbage int
}

// poolOf spares a large entry huge pages, which would round its memory up.
func (a *arena) poolOf(c *chunk) *offheap.Pool {
	if c.alone {
		return a.Sequential
	}
	return a.Random
}

func (a *arena) chunkOf(addr address) *chunk { return &a.chunks.values[addr.chunk()] }

func (a *arena) at(addr address) entry { return a.chunkOf(addr).data[addr.offset():] }

// alloc adds an entry that nothing refers to yet.
func (t *Table) alloc(s *shard, key []byte, size int) spot {
	a, head := &t.arena, &s.heads[bytekey.StateOf(key).Shape()]
	number := *head
	if number == 0 || len(a.chunks.values[number].data)+size > int(a.chunks.values[number].size) {
		// Small chunks keep a small table small. A huge one must spare the numbers.
		usual := powerOfTwo(max(a.size/64, 8*size), minChunk, a.maxChunk)
		if 4*size <= usual || size <= usual && a.queued > 1<<offsetBits {
			number = a.addChunk(chunk{size: int32(usual), shard: uint8(s.number)})
			*head = number
		} else {
			number = a.addChunk(chunk{size: int32(size), shard: uint8(s.number), alone: true})
		}
	}
	c := &a.chunks.values[number]
	offset := len(c.data)
	c.data = c.data[:offset+size]
	c.states |= stateBit(key)
	e := entry(c.data[offset:])
	e.init(key, size)
	entry(c.data[offset+size : cap(c.data)]).fetch(min(size, maxFetch)) // for the next
	return spot{entry: e, addr: addressOf(number, offset)}
}

func (a *arena) addChunk(c chunk) int {
	c.data = a.poolOf(&c).Alloc(int(c.size))[:0]
	number := a.chunks.add(c)
	a.size += int(c.size)
	a.enqueue(number)
	return number
}

func (a *arena) enqueue(number int) {
	if a.queued == 0 {
		a.first = number
	} else {
		a.chunks.values[a.last].next = number
	}
	a.last, a.queued = number, a.queued+1
}

func (a *arena) dequeue() (number int) {
	number = a.first
	a.first, a.queued = a.chunks.values[number].next, a.queued-1
	return number
}

// queue yields the chunks' numbers in order.
func (a *arena) queue(yield func(int) bool) {
	for i, number := 0, a.first; i < a.queued && yield(number); i++ {
		number = a.chunks.values[number].next
	}
}

func (a *arena) discard(addr address, size int) {
	c := a.chunkOf(addr)
	if c.garbage += int32(size); !c.seats {
		a.garbage += size
	}
}

// isWorthEmptying reports whether a fifth of a chunk is garbage, and no less of it than of the average one.
func (a *arena) isWorthEmptying(c *chunk) bool {
	garbage, size := int64(c.garbage), int64(len(c.data))
	return 5*garbage >= size && garbage*int64(a.size) >= int64(a.garbage)*size
}

// dropChunk frees a chunk that has left the queue, and in which every entry is dead.
func (a *arena) dropChunk(number int) {
	c := &a.chunks.values[number]
	a.size, a.garbage = a.size-int(c.size), a.garbage-int(c.garbage)
	a.poolOf(c).Free(c.data)
	a.chunks.remove(number)
}

func (a *arena) free() {
	for a.queued > 0 {
		a.dropChunk(a.dequeue())
	}
}

// isFrozen reports whether a batch may be reading an entry. To change, it must then move.
func (t *Table) isFrozen(s *shard, addr address) bool {
	if s.applied == s.frozen {
		return false
	}
	c := t.arena.chunkOf(addr)
	return c.frozenUntil > s.applied && addr.offset() < int(c.frozenSize)
}

// eachEntry visits the entries that a chunk has at the start, but for the dead.
func (a *arena) eachEntry(number int, visit func(spot)) {
	data := a.chunks.values[number].data
	if int(a.chunks.values[number].garbage) == len(data) {
		return
	}
	for offset := 0; offset < len(data); {
		e, addr := entry(data[offset:]), addressOf(number, offset)
		offset += e.size()
		if entry(data[offset:]).fetch(pointFetch); !e.has(dead) {
			visit(spot{entry: e, addr: addr})
		}
	}
}
