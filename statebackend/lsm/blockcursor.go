package lsm

import (
	"bytes"
	"context"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/block/blockkind"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

// blockCursor reads blocks into buffers that it reuses. One goroutine uses it.
type blockCursor struct {
	schema  *colblk.KeySchema
	buffers block.BufferPool
	index   colblk.IndexIter
	entries colblk.DataBlockIter
	// loaded is the block in entries.
	loaded blockPlace
	// oversized says that a buffer is too large to keep.
	oversized bool
}

type blockPlace struct {
	file   *block.Reader
	handle block.Handle
}

func newBlockCursor(options *pebble.Options) *blockCursor {
	c := &blockCursor{schema: options.KeySchemas[options.KeySchema]}
	c.buffers.Init(3) // The block in use, the next, and the next as it is stored.
	c.entries.InitOnce(c.schema, options.Comparer, nil)
	return c
}

// get looks for key in one table. A value is lent until the next call.
func (c *blockCursor) get(x *tableIndex, key []byte) (value []byte, result lookupResult) {
	if !x.mayHold(key) {
		return nil, notInTable
	}
	handle, found, err := c.findBlock(x, key)
	if place := (blockPlace{x.file, handle}); found && place != c.loaded {
		err = c.load(place)
	}
	if err != nil {
		return nil, undecided
	} else if !found {
		return nil, notInTable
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

// findBlock returns the one data block that may hold key. After an error none is found.
func (c *blockCursor) findBlock(x *tableIndex, key []byte) (handle block.Handle, found bool, err error) {
	if x.data != nil {
		handle, found = x.data.find(key)
		return handle, found, nil
	}
	if handle, found = x.top.find(key); !found {
		return handle, false, nil
	}
	buffer, err := x.file.Read(context.Background(), block.ReadEnv{BufferPool: &c.buffers}, nil, handle, blockkind.SSTableIndex, noMetadata)
	if err != nil {
		return handle, false, err
	}
	defer buffer.Release()
	if err := c.index.Init(pebble.DefaultComparer, buffer.BlockData(), sstable.NoTransforms); err != nil || !c.index.SeekGE(key) {
		return handle, false, err
	}
	entry, err := c.index.BlockHandleWithProperties()
	return entry.Handle, err == nil, err
}

func (c *blockCursor) load(place blockPlace) error {
	c.loaded = blockPlace{}
	buffer, err := place.file.Read(context.Background(), block.ReadEnv{BufferPool: &c.buffers}, nil, place.handle, blockkind.SSTableData,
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
	c.loaded = place
	return nil
}

func (c *blockCursor) close() {
	_ = c.entries.Close() // It only releases the block.
	c.buffers.Release()
}
