package segment

import (
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
)

// Fold returns one segment that stands for several, given oldest first as their blocks,
// at their place in a log. It returns nil if they cancel out.
func (m *Merger) Fold(segments [][]Block) ([]byte, error) {
	var blocks []Block
	total := 0
	for segments = slices.Clone(segments); m.takeGroup(segments); {
		if err := m.collect(); err != nil {
			return nil, err
		}
		if m.rank(AnyOrder); m.outcome.Len() > 0 {
			block := m.encodeOutcome()
			blocks, total = append(blocks, block), total+len(block.Data)
		}
	}
	if len(blocks) == 0 {
		return nil, nil
	}
	start := indexSize(len(blocks))
	if start+total > MaxSize {
		return nil, fmt.Errorf("a folded segment of %d bytes is over the limit of %d", start+total, MaxSize)
	}
	segment := make([]byte, start, start+total)
	putIndex(segment, blocks)
	for _, block := range blocks {
		segment = append(segment, block.Data...)
	}
	return segment, nil
}

func (m *Merger) encodeOutcome() Block {
	const maxFieldsSize = 1 + 4 + 5 + 5
	var data []byte
	var previous fields
	for i := range m.outcome.Len() {
		it := &m.items[m.outcome.At(i)]
		change, op := m.change(it), Put
		if change.Delete {
			op = Delete
		} else if it.created {
			op = Create // so that a later delete still cancels it
		}
		data = slices.Grow(data, maxFieldsSize+len(change.Key)-bytekey.HeaderSize+len(change.Value))
		data = data[:len(data)+previous.put(data[len(data):cap(data)], op, change.Key, change.Value)]
	}
	return Block{Group: m.blocks[0].Group, Data: data}
}
