package table

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
)

const (
	minFilter = 8
	maxFilter = 1 << 26
	// A survey is worth stepsPerFutileRead steps for each read that found nothing, from minPatience of them on.
	stepsPerFutileRead = 8
	minPatience        = 64
	// maxSurvey bounds how long a survey holds up the batches behind it.
	maxSurvey = 2 << 20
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
func (f *filter) resize(size int) (grown int) {
	old := *f
	f.words = offheap.Random.Alloc(size)
	clear(f.words)
	for i := 0; len(old.words) > 0 && i < max(size, len(old.words)); i++ {
		f.words[i&(size-1)] |= old.words[i&(len(old.words)-1)]
	}
	old.free()
	return size - len(old.words)
}

func (f *filter) free() { offheap.Random.Free(f.words) }

// forget removes a point or a row that the delegate may have.
func (t *Table) forget(s *shard, at spot) {
	if f := &s.filter; !f.blind {
		// A table that nearly fits should not lose more to its filter than it evicts.
		size := t.filterSize
		if f.added < size/8/4 {
			size = max(size/8, minFilter)
		}
		if len(f.words) < size {
			t.overhead += f.resize(size)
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

// Survey lists what the delegate has in one shard, for a new filter.
// It may pass between goroutines.
type Survey struct {
	// Groups is what to scan.
	Groups ref.Range

	shard        int
	steps, limit int
	hashes       []uint32
}

// NextSurvey returns a survey that is likely to pay, or nil. It must be taken between
// two batches, and handed to Surveyed before any later batch is handed to Applied.
func (t *Table) NextSurvey() *Survey {
	for i := range t.shards {
		if f := &t.shards[i].filter; f.futile >= minPatience+f.patience {
			s := &Survey{Groups: t.groupsOf(i), shard: i, limit: min(stepsPerFutileRead*f.futile, 2*t.filterSize, maxSurvey)}
			f.futile, f.patience = 0, 2*f.futile // unless it succeeds
			return s
		}
	}
	return nil
}

func (t *Table) groupsOf(shard int) ref.Range {
	start := t.groups.Start + shard<<t.shardShift
	return ref.Range{Start: start, End: min(start+1<<t.shardShift, t.groups.End)}
}

// Visit takes the delegate's next key, and declines once there have been too many.
func (s *Survey) Visit(key, _ []byte) bool {
	rowSize, _ := bytekey.RowSize(key)
	if hash := hashOf(key[:rowSize]); len(s.hashes) == 0 || hash != s.hashes[len(s.hashes)-1] {
		s.hashes = append(s.hashes, hash)
	}
	s.steps++
	return s.steps <= s.limit
}

// Surveyed replaces a filter, if the survey saw every key.
func (t *Table) Surveyed(s *Survey) {
	if s.steps > s.limit {
		return
	}
	f := &t.shards[s.shard].filter
	t.overhead -= len(f.words)
	f.free()
	*f = filter{patience: s.steps / stepsPerFutileRead}
	t.overhead += f.resize(powerOfTwo(8*len(s.hashes), minFilter, t.filterSize))
	for _, hash := range s.hashes {
		f.add(hash)
	}
}
