package segment

import (
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/sys/offheap"
)

// way is one of the segments that a fold makes.
type way struct {
	blockCursor
	// start is where the block of the key group at hand begins.
	start   uint32
	blocks  []Block
	segment []byte
}

// Fold returns segments that stand for several, given oldest first as their blocks, at their place in a log.
// There is one for each of so many ways, or nil where all cancels out. With one seed, a key always goes the same way.
// The caller frees them to pool.
func (m *Merger) Fold(segments [][]Block, count int, seed uint64, pool *offheap.Pool) ([][]byte, error) {
	// Merging twice, to measure and to fill, spares a second copy of the result.
	ways := make([]way, count)
	if err := m.pass(segments, ways, seed); err != nil {
		return nil, err
	}
	for _, w := range ways {
		if size := indexSize(len(w.blocks)) + int(w.at); size > MaxSize {
			return nil, fmt.Errorf("a folded segment of %d bytes is over the limit of %d", size, MaxSize)
		}
	}
	folded := make([][]byte, count)
	for i, w := range ways {
		if len(w.blocks) > 0 {
			start := indexSize(len(w.blocks))
			folded[i] = pool.Alloc(start + int(w.at))
			ways[i] = way{blockCursor: blockCursor{at: uint32(start)}, start: uint32(start), blocks: w.blocks[:0], segment: folded[i]}
			offheap.Populate(folded[i])
		}
	}
	_ = m.pass(segments, ways, seed) // the first found them well formed
	for _, w := range ways {
		if w.segment != nil {
			putIndex(w.segment, w.blocks)
		}
	}
	return folded, nil
}

// pass merges the segments, and moves each way past its part of the outcome. A way that has its segment fills it.
func (m *Merger) pass(segments [][]Block, ways []way, seed uint64) error {
	for segments = slices.Clone(segments); m.takeGroup(segments); {
		if err := m.collect(); err != nil {
			return err
		}
		m.rank(AnyOrder)
		for i := range m.outcome.Len() {
			it := &m.items[m.outcome.At(i)]
			change, op := m.change(it), Put
			if change.Delete {
				op = Delete
			} else if it.created {
				op = Create // so that a later delete still cancels it
			}
			ways[xxh3.HashSeed(change.Key, seed)%uint64(len(ways))].add(op, change.Key, change.Value)
		}
		for i := range ways {
			ways[i].endBlock(m.blocks[0].Group)
		}
	}
	return nil
}

func (w *way) add(op Op, key, value []byte) {
	if w.segment == nil {
		_, size := w.advance(op, key, value)
		w.at += uint32(size)
	} else {
		w.at += uint32(w.put(w.segment[w.at:], op, key, value))
	}
}

func (w *way) endBlock(group int) {
	if w.at == w.start {
		return
	}
	block := Block{Group: group}
	if w.segment != nil {
		block.Data = w.segment[w.start:w.at]
	}
	w.blocks, w.start, w.fields = append(w.blocks, block), w.at, fields{}
}
