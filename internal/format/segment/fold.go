package segment

import (
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/bytekey"
)

// Fold returns segments that stand for several, given oldest first as their blocks, at their place in a log.
// There is one for each of so many ways, or nil where all cancels out. With one seed, a key always goes the same way.
func (m *Merger) Fold(segments [][]Block, ways int, seed uint64) ([][]byte, error) {
	blocks := make([][]Block, ways)
	for segments = slices.Clone(segments); m.takeGroup(segments); {
		if err := m.collect(); err != nil {
			return nil, err
		}
		m.rank(AnyOrder)
		for way, data := range m.encodeOutcome(ways, seed) {
			if len(data) > 0 {
				blocks[way] = append(blocks[way], Block{Group: m.blocks[0].Group, Data: data})
			}
		}
	}
	folded := make([][]byte, ways)
	for way := range folded {
		if folded[way] = join(blocks[way]); len(folded[way]) > MaxSize {
			return nil, fmt.Errorf("a folded segment of %d bytes is over the limit of %d", len(folded[way]), MaxSize)
		}
	}
	return folded, nil
}

// encodeOutcome returns the data of a block for each way.
func (m *Merger) encodeOutcome(ways int, seed uint64) [][]byte {
	const maxFieldsSize = 1 + 4 + 5 + 5
	blocks, previous := make([][]byte, ways), make([]fields, ways)
	for i := range m.outcome.Len() {
		it := &m.items[m.outcome.At(i)]
		change, op := m.change(it), Put
		if change.Delete {
			op = Delete
		} else if it.created {
			op = Create // so that a later delete still cancels it
		}
		way := xxh3.HashSeed(change.Key, seed) % uint64(ways)
		data := slices.Grow(blocks[way], maxFieldsSize+len(change.Key)-bytekey.HeaderSize+len(change.Value))
		blocks[way] = data[:len(data)+previous[way].put(data[len(data):cap(data)], op, change.Key, change.Value)]
	}
	return blocks
}

// join returns the segment with the blocks, or nil if there are none.
func join(blocks []Block) []byte {
	if len(blocks) == 0 {
		return nil
	}
	parts := [][]byte{make([]byte, indexSize(len(blocks)))}
	putIndex(parts[0], blocks)
	for _, block := range blocks {
		parts = append(parts, block.Data)
	}
	return slices.Concat(parts...)
}
