package pebbledb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"unsafe"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// tableIndex is a table's filter and index, held in memory. It never changes.
// Its file may be closed under a reader, whose read then fails.
type tableIndex struct {
	file   *block.Reader
	filter []byte
	blocks []indexedBlock
	// separators holds, end to end, a key for each block that no key in it exceeds.
	separators []byte
}

type indexedBlock struct{ offset, length, separatorStart, separatorEnd uint32 }

// openTable opens a table apart from Pebble and its cache.
func (d *delegate) openTable(path string) (*sstable.Reader, error) {
	file, err := d.fs.Open(path)
	if err != nil {
		return nil, err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	table, err := sstable.NewReader(context.Background(), readable, d.options.MakeReaderOptions())
	if err != nil {
		return nil, errors.Join(err, readable.Close())
	}
	return table, nil
}

func newTableIndex(table *sstable.Reader) (*tableIndex, error) {
	layout, err := table.Layout()
	if err != nil {
		return nil, err
	}
	// All tables that this package writes pass.
	if !layout.Format.BlockColumnar() || len(layout.Filter) != 1 || len(layout.ValueBlock) > 0 || layout.RangeDel.Length > 0 ||
		layout.Footer.Offset > math.MaxUint32 {
		return nil, fmt.Errorf("a table's layout: %w", errors.ErrUnsupported)
	}
	x := &tableIndex{file: table.BlockReader(), blocks: make([]indexedBlock, 0, len(layout.Data))}
	err = x.withBlock(layout.Filter[0].Handle, blockkind.Filter, func(data []byte) error {
		x.filter = slices.Clone(data)
		return nil
	})
	for _, handle := range layout.Index {
		if err == nil {
			err = x.withBlock(handle, blockkind.SSTableIndex, x.addBlocks)
		}
	}
	x.separators = slices.Clone(x.separators) // Drop the spare capacity.
	return x, err
}

func (x *tableIndex) withBlock(handle block.Handle, kind block.Kind, use func(data []byte) error) error {
	buffer, err := x.file.Read(context.Background(), block.NoReadEnv, nil, handle, kind, func(*block.Metadata, []byte) error { return nil })
	if err != nil {
		return err
	}
	defer buffer.Release()
	return use(buffer.BlockData())
}

func (x *tableIndex) addBlocks(indexBlock []byte) error {
	var it colblk.IndexIter
	if err := it.Init(pebble.DefaultComparer, indexBlock, sstable.NoTransforms); err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		handle, err := it.BlockHandleWithProperties()
		if err != nil {
			return err
		}
		start := len(x.separators)
		x.separators = append(x.separators, it.Separator()...)
		x.blocks = append(x.blocks, indexedBlock{uint32(handle.Offset), uint32(handle.Length), uint32(start), uint32(len(x.separators))})
	}
	return nil
}

func (x *tableIndex) size() int64 {
	return int64(cap(x.filter) + cap(x.separators) + cap(x.blocks)*int(unsafe.Sizeof(indexedBlock{})))
}

// find returns the one block that may hold key, or nil.
func (x *tableIndex) find(key []byte) *indexedBlock {
	if !bloom.FilterPolicy(filterBitsPerKey).MayContain(pebble.TableFilter, x.filter, key) {
		return nil
	}
	i := sort.Search(len(x.blocks), func(i int) bool {
		return bytes.Compare(x.separators[x.blocks[i].separatorStart:x.blocks[i].separatorEnd], key) >= 0
	})
	if i == len(x.blocks) {
		return nil
	}
	return &x.blocks[i]
}

// blockCursor reads data blocks into buffers that it reuses. One goroutine uses it.
type blockCursor struct {
	schema  *colblk.KeySchema
	buffers block.BufferPool
	entries colblk.DataBlockIter
	loaded  *indexedBlock
	// oversized says that a buffer is too large to keep.
	oversized bool
}

func newBlockCursor(options *pebble.Options) *blockCursor {
	c := &blockCursor{schema: options.KeySchemas[options.KeySchema]}
	c.buffers.Init(3) // The block in use, the next, and the next as it is stored.
	c.entries.InitOnce(c.schema, options.Comparer, nil)
	return c
}

// get looks for key in one table. A value is lent until the next call.
func (c *blockCursor) get(x *tableIndex, key []byte) (value []byte, result lookupResult) {
	b := x.find(key)
	if b == nil {
		return nil, notInTable
	}
	if b != c.loaded && c.load(x, b) != nil {
		return nil, undecided
	}
	entry := c.entries.SeekGE(key, 0)
	if entry == nil || !bytes.Equal(entry.K.UserKey, key) {
		return nil, notInTable
	}
	switch entry.Kind() {
	case pebble.InternalKeyKindSet, pebble.InternalKeyKindSetWithDelete:
		return entry.InPlaceValue(), present
	case pebble.InternalKeyKindDelete:
		return nil, absent
	default:
		return nil, undecided
	}
}

func (c *blockCursor) load(x *tableIndex, b *indexedBlock) error {
	c.loaded = nil
	handle := block.Handle{Offset: uint64(b.offset), Length: uint64(b.length)}
	buffer, err := x.file.Read(context.Background(), block.ReadEnv{BufferPool: &c.buffers}, nil, handle, blockkind.SSTableData,
		func(metadata *block.Metadata, data []byte) error {
			return colblk.InitDataBlockMetadata(c.schema, metadata, data)
		})
	if err != nil {
		return err
	}
	c.oversized = c.oversized || len(buffer.BlockData()) > maxKeptValue
	if err := c.entries.InitHandle(pebble.DefaultComparer, buffer, sstable.NoTransforms); err != nil {
		return err
	}
	c.loaded = b
	return nil
}

func (c *blockCursor) close() {
	_ = c.entries.Close() // It only releases the block.
	c.buffers.Release()
}
