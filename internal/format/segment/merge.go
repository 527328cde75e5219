package segment

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/keysort"
	"github.com/cairn-state/cairn/internal/sys/prefetch"
	"github.com/cairn-state/cairn/statebackend"
)

// Order says how Merge orders the changes of one key group.
type Order bool

const (
	// AnyOrder saves the sort.
	AnyOrder Order = false
	// KeyOrder is ascending.
	KeyOrder Order = true
)

// deletedSize is the value size of an item that is a delete.
const deletedSize = math.MaxUint32

// item locates a record in one of the blocks being merged.
type item struct {
	fields
	block, at uint32
	// created is set if the key did not exist before the first block.
	created bool
}

// Merger reduces a run of segments to the last change of each key, leaving out
// those that were both created and deleted. It takes one key group at a time, so
// that its work fits the processor's cache. The zero value is ready; one goroutine uses it.
type Merger struct {
	blocks []Block
	items  []item
	// slots is an open-addressed set of items: half a hash, and the item's index plus one.
	slots []uint64
	// outcome lists the items that change something.
	outcome keysort.List
	key     []byte
}

// Merge yields the outcome of segments, given oldest first as their blocks, until
// yield declines. Each key is lent until the next; a value is part of a block.
func (m *Merger) Merge(segments [][]Block, order Order, yield func(statebackend.Change) bool) error {
	segments = slices.Clone(segments)
	for m.takeGroup(segments) {
		if err := m.collect(); err != nil {
			return err
		}
		m.rank(order)
		for i := range m.outcome.Len() {
			m.fetchAfter(i)
			it := &m.items[m.outcome.At(i)]
			change := m.change(it)
			if _, ok := bytekey.RowSize(change.Key); !ok {
				return m.blocks[it.block].malformed()
			}
			if !yield(change) {
				return nil
			}
		}
	}
	return nil
}

// fetchAfter asks for the record that comes some way after a place in the outcome.
func (m *Merger) fetchAfter(i int) {
	const distance, maxSize = 8, 4 * prefetch.Line
	if i+distance < m.outcome.Len() {
		it := &m.items[m.outcome.At(i+distance)]
		size := it.keySize
		if it.valueSize != deletedSize {
			size += it.valueSize
		}
		prefetch.Bytes(m.blocks[it.block].Data[it.at:][:min(size, maxSize)])
	}
}

func (m *Merger) rank(order Order) {
	m.outcome.Truncate(0)
	for i := range m.items {
		if it := &m.items[i]; !it.created || it.valueSize != deletedSize {
			m.outcome.Add(uint32(i), uint64(it.state))
		}
	}
	if order == KeyOrder {
		m.outcome.Sort(func(item uint32) []byte { return m.keyOf(&m.items[item]) })
	}
}

// takeGroup moves the blocks of the lowest remaining group to m.blocks.
func (m *Merger) takeGroup(segments [][]Block) bool {
	group := math.MaxInt
	for _, blocks := range segments {
		if len(blocks) > 0 {
			group = min(group, blocks[0].Group)
		}
	}
	m.blocks = m.blocks[:0]
	for i, blocks := range segments {
		if len(blocks) > 0 && blocks[0].Group == group {
			m.blocks, segments[i] = append(m.blocks, blocks[0]), blocks[1:]
		}
	}
	return len(m.blocks) > 0
}

func (b Block) malformed() error {
	return damage(b.Object, fmt.Errorf("malformed record in key group %d", b.Group))
}

// collect leaves the last record of each key in m.items.
func (m *Merger) collect() error {
	m.resetSlots(len(m.items)) // the group before is the best guess at this one's size
	m.items = m.items[:0]
	for i, block := range m.blocks {
		var current fields
		for data, at := block.Data, 0; at < len(data); {
			flags := data[at]
			at++
			if flags&^(flagDelete|flagCreate) != 0 {
				size, ok := current.parse(flags, data[at:])
				if !ok {
					return block.malformed()
				}
				at += size
			}
			it := item{fields: current, block: uint32(i), at: uint32(at), created: flags&flagCreate != 0}
			at += int(it.keySize)
			if flags&flagDelete != 0 {
				it.valueSize = deletedSize
			} else {
				at += int(it.valueSize)
			}
			if at > len(data) {
				return block.malformed()
			}
			if fetchAhead(data[it.at:], at-int(it.at)+1); len(m.blocks) == 1 {
				m.items = append(m.items, it)
			} else {
				m.supersede(it, data[it.at:it.at+it.keySize])
			}
		}
	}
	return nil
}

func (m *Merger) resetSlots(items int) {
	size := 16 << bits.Len(uint(items/8))
	m.slots = slices.Grow(m.slots[:0], size)[:size]
	clear(m.slots)
}

// supersede adds it, in place of any item with the same key.
func (m *Merger) supersede(it item, key []byte) {
	hash := uint32(xxh3.Hash(key)) ^ it.state
	mask := uint32(len(m.slots) - 1)
	at := hash & mask
	for ; m.slots[at] != 0; at = (at + 1) & mask {
		if slot := m.slots[at]; uint32(slot>>32) == hash {
			if old := &m.items[uint32(slot)-1]; old.state == it.state && bytes.Equal(m.keyOf(old), key) {
				it.created = old.created
				*old = it
				return
			}
		}
	}
	m.items = append(m.items, it)
	m.slots[at] = uint64(hash)<<32 | uint64(len(m.items))
	if 4*len(m.items) > 3*len(m.slots) {
		m.growSlots()
	}
}

func (m *Merger) growSlots() {
	old := m.slots
	m.slots = make([]uint64, 2*len(old))
	mask := uint32(len(m.slots) - 1)
	for _, slot := range old {
		if slot == 0 {
			continue
		}
		at := uint32(slot>>32) & mask
		for m.slots[at] != 0 {
			at = (at + 1) & mask
		}
		m.slots[at] = slot
	}
}

// keyOf returns an item's key without its header.
func (m *Merger) keyOf(it *item) []byte { return m.blocks[it.block].Data[it.at : it.at+it.keySize] }

func (m *Merger) change(it *item) statebackend.Change {
	block := &m.blocks[it.block]
	m.key = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(m.key[:0], uint16(block.Group)), it.state)
	m.key = append(m.key, m.keyOf(it)...)
	if it.valueSize == deletedSize {
		return statebackend.Change{Key: m.key, Delete: true}
	}
	return statebackend.Change{Key: m.key, Value: block.Data[it.at+it.keySize:][:it.valueSize]}
}
