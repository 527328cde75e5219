package table

import "github.com/cairn-state/cairn/internal/format/segment"

// minBatch is the dirty memory that makes a batch worth what a delegate spends on each.
const minBatch = 4 << 20

// Batch is the dirty cells of some neighbouring shards, as they were at one instant.
// It copies nothing: the entries are frozen where they lie, and one that is to
// change moves. So another goroutine may read it, until it is handed to Applied.
type Batch struct {
	// Bytes is the memory of the cells.
	Bytes int

	shards []shard
	until  segment.Stamp
	chunks []frozenChunk
	// withDeletes lists the numbers of some of them.
	withDeletes []int
}

// frozenChunk has the batch's cells from a stamp on, among others.
type frozenChunk struct {
	data []byte
	from segment.Stamp
}

// slices divides the shards into runs that make good batches.
func (t *Table) slices() (slices [][]shard) {
	width, dirty := 1, t.Dirty()
	for width < len(t.shards) && dirty/len(t.shards)*width < minBatch {
		width *= 2
	}
	for first := 0; first < len(t.shards); first += width {
		if slice := t.shards[first:min(first+width, len(t.shards))]; dirtyIn(slice) > 0 {
			slices = append(slices, slice)
		}
	}
	return slices
}

func dirtyIn(shards []shard) (size int) {
	for i := range shards {
		size += shards[i].dirty
	}
	return size
}

// FreezeAll returns batches with every change so far. The open segment must be empty.
func (t *Table) FreezeAll() (batches []*Batch) {
	for _, slice := range t.slices() {
		batches = append(batches, t.freeze(slice))
	}
	return batches
}

// FreezeMost returns the one batch that frees the most memory.
// There must be something dirty, and the open segment must be empty.
func (t *Table) FreezeMost() *Batch {
	var most []shard
	for _, slice := range t.slices() {
		if dirtyIn(slice) > dirtyIn(most) {
			most = slice
		}
	}
	return t.freeze(most)
}

func (t *Table) freeze(shards []shard) *Batch {
	b := &Batch{Bytes: dirtyIn(shards), shards: shards, until: t.log.Start()}
	for number := range t.arena.queue {
		c := &t.arena.chunks.values[number]
		if i := int(c.shard) - shards[0].number; i >= 0 && i < len(shards) && c.newest >= shards[i].frozen {
			c.frozenUntil, c.frozenSize = b.until, int32(len(c.data))
			b.chunks = append(b.chunks, frozenChunk{c.data, shards[i].frozen})
			if c.deletes {
				b.withDeletes, c.deletes = append(b.withDeletes, number), false
			}
		}
	}
	for i := range shards {
		shards[i].frozen, shards[i].dirty = b.until, 0
	}
	return b
}

// Applied notes that the delegate has a batch. It must have them in the order of their making.
func (t *Table) Applied(b *Batch) {
	t.unpruned = append(t.unpruned, b.withDeletes...)
	for i := range b.shards {
		b.shards[i].applied = b.until
	}
}
