package lsm

import (
	"bytes"
	"cmp"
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

// tableIndex is what is held in memory of one table. It never changes.
// Its file may be closed under a reader, whose read then fails.
type tableIndex struct {
	file *block.Reader
	// top lists the blocks of the table's index, unless that is a single block.
	top *blockList
	// data lists the data blocks. Without it, a lookup reads an index block first.
	data *blockList
	// filter may be nil too.
	filter []byte

	filterBlock block.Handle
	// dataSize is about what data takes when it is held, and no less.
	dataSize int64
}

// detail says which optional parts of a tableIndex are held.
type detail struct{ filter, data bool }

// blockList is a sorted run of a table's blocks.
type blockList struct {
	blocks []indexedBlock
	// separators holds, end to end, a key for each block that no key in it exceeds.
	separators []byte
}

type indexedBlock struct{ offset, length, separatorStart, separatorEnd uint32 }

const indexedBlockSize = int(unsafe.Sizeof(indexedBlock{}))

// openTable opens a table apart from Pebble and its cache. A compaction may have just deleted it.
func (d *delegate) openTable(path string) (*sstable.Reader, error) {
	file, err := d.fs.openIfPresent(path)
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

// newTableIndex returns the least that leads to a table's keys.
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
	x := &tableIndex{file: table.BlockReader(), filterBlock: layout.Filter[0].Handle}
	if layout.TopIndex.Length == 0 {
		x.data, err = x.readList(layout.Index)
		return x, err
	}
	x.dataSize = int64(len(layout.Data) * indexedBlockSize)
	for _, handle := range layout.Index {
		x.dataSize += int64(handle.Length)
	}
	x.top, err = x.readList([]block.Handle{layout.TopIndex})
	return x, err
}

// with returns an index that holds just the wanted parts: x, or one that shares its file.
func (x *tableIndex) with(want detail) (_ *tableIndex, err error) {
	if want.filter == (x.filter != nil) && (x.top == nil || want.data == (x.data != nil)) {
		return x, nil
	}
	x = new(*x)
	switch {
	case x.top == nil:
	case !want.data:
		x.data = nil
	case x.data == nil:
		handles := make([]block.Handle, len(x.top.blocks))
		for i, b := range x.top.blocks {
			handles[i] = b.handle()
		}
		if x.data, err = x.readList(handles); err != nil {
			return nil, err
		}
	}
	if !want.filter {
		x.filter = nil
	} else if x.filter == nil {
		err = x.withBlock(x.filterBlock, blockkind.Filter, func(data []byte) error {
			x.filter = slices.Clone(data)
			return nil
		})
	}
	return x, err
}

// leastSize is the memory of the parts that are always held.
func (x *tableIndex) leastSize() int64 { return cmp.Or(x.top, x.data).size() }

func (x *tableIndex) size() int64 { return x.top.size() + x.data.size() + int64(len(x.filter)) }

func (x *tableIndex) mayHold(key []byte) bool {
	return x.filter == nil || bloom.FilterPolicy(filterBitsPerKey).MayContain(pebble.TableFilter, x.filter, key)
}

func (x *tableIndex) withBlock(handle block.Handle, kind block.Kind, use func(data []byte) error) error {
	buffer, err := x.file.Read(context.Background(), block.NoReadEnv, nil, handle, kind, noMetadata)
	if err != nil {
		return err
	}
	defer buffer.Release()
	return use(buffer.BlockData())
}

func noMetadata(*block.Metadata, []byte) error { return nil }

// readList returns the entries of some index blocks.
func (x *tableIndex) readList(handles []block.Handle) (*blockList, error) {
	var list blockList
	for _, handle := range handles {
		if err := x.withBlock(handle, blockkind.SSTableIndex, list.add); err != nil {
			return nil, err
		}
	}
	return &blockList{slices.Clone(list.blocks), slices.Clone(list.separators)}, nil // Without the spare capacity.
}

func (l *blockList) add(indexBlock []byte) error {
	var it colblk.IndexIter
	if err := it.Init(pebble.DefaultComparer, indexBlock, sstable.NoTransforms); err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		handle, err := it.BlockHandleWithProperties()
		if err != nil {
			return err
		}
		start := len(l.separators)
		l.separators = append(l.separators, it.Separator()...)
		l.blocks = append(l.blocks, indexedBlock{uint32(handle.Offset), uint32(handle.Length), uint32(start), uint32(len(l.separators))})
	}
	return nil
}

func (l *blockList) size() int64 {
	if l == nil {
		return 0
	}
	return int64(len(l.separators) + len(l.blocks)*indexedBlockSize)
}

// find returns the one block that may hold key.
func (l *blockList) find(key []byte) (_ block.Handle, found bool) {
	i := sort.Search(len(l.blocks), func(i int) bool {
		return bytes.Compare(l.separators[l.blocks[i].separatorStart:l.blocks[i].separatorEnd], key) >= 0
	})
	if i == len(l.blocks) {
		return block.Handle{}, false
	}
	return l.blocks[i].handle(), true
}

func (b indexedBlock) handle() block.Handle {
	return block.Handle{Offset: uint64(b.offset), Length: uint64(b.length)}
}
