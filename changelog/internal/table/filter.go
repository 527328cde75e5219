package table

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/sys/offheap"
)

const (
	minFilter = 8
	maxFilter = 1 << 26
)

// filter is a Bloom filter of the points and rows that the delegate may have and
// the table lacks. It spares a new key a read of the delegate. Each eviction adds
// to it, and only a [Survey] takes anything out.
type filter struct {
	// words is empty while there is nothing in it.
	words []byte
	// added is about the number of hashes in it.
	added int
	// blind is set if the delegate may have anything.
	blind bool
	// futile counts the reads since the last survey which a perfect filter would have spared.
	// The next is due after patience more than minPatience.
	futile, patience int
}

// locate returns a hash's word, and its four bits in that.
func (f *filter) locate(hash uint32) (word []byte, bits uint64) {
	h := uint64(hash) * 0x9E3779B97F4A7C15
	return f.words[int(hash<<3)&(len(f.words)-1):], 1<<(h>>58) | 1<<(h>>52&63) | 1<<(h>>46&63) | 1<<(h>>40&63)
}

func (f *filter) mayHold(hash uint32) bool {
	if len(f.words) == 0 {
		return f.blind
	}
	word, bits := f.locate(hash)
	return binary.LittleEndian.Uint64(word)&bits == bits
}

func (f *filter) add(hash uint32) {
	word, bits := f.locate(hash)
	if old := binary.LittleEndian.Uint64(word); old&bits != bits {
		binary.LittleEndian.PutUint64(word, old|bits)
		f.added++
	}
}

// resize repeats or folds the words, which loses nothing. It returns how much the memory grew.
func (f *filter) resize(pool *offheap.Pool, size int) (grown int) {
	old := *f
	f.words = pool.Alloc(size)
	clear(f.words)
	for i := 0; len(old.words) > 0 && i < max(size, len(old.words)); i++ {
		f.words[i&(size-1)] |= old.words[i&(len(old.words)-1)]
	}
	pool.Free(old.words)
	return size - len(old.words)
}

// forget removes a point or a row that the delegate may have.
func (t *Table) forget(s *shard, at spot) {
	if f := &s.filter; !f.blind {
		// A table that nearly fits should not lose more to its filter than it evicts.
		size := t.filterSize
		if f.added < size/8/4 {
			size = max(size/8, minFilter)
		}
		if len(f.words) < size {
			t.overhead += f.resize(t.arena.Random, size)
		}
		f.add(at.hash)
	}
	t.remove(s, at)
}

// DoubtDelegate tells an empty table that the delegate has keys of its own.
func (t *Table) DoubtDelegate() {
	for i := range t.shards {
		t.shards[i].filter.blind = true
	}
}
