package replay

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// headSize is read first from each segment. It holds the index, unless there
// are very many key groups, and all of a small segment.
const headSize = 8 << 10

// source is a stored segment, of which some key groups are wanted. One goroutine at a time uses it.
type source struct {
	object ref.Object
	groups ref.Range

	// open sets the rest. index lists the wanted blocks.
	index segment.Index
	// head is the start of the segment.
	head []byte
	// hash has all that has been read. It is nil unless every block is wanted.
	hash *xxh3.Hasher
}

// weight is what a source takes of a lap's memory: so much that its index is a small
// part of it, and that a batch has a request of a good size for it.
func (s *source) weight() int64 {
	const indexShare = 16
	return max(minWeight, indexShare*indexMemory(s.object, s.groups))
}

// indexMemory is the most that the index of a segment's key groups takes.
func indexMemory(object ref.Object, groups ref.Range) int64 {
	const extentSize = 32
	return min(extentSize*int64(groups.Len()), 2*object.Size)
}

// open reads the index.
func (s *source) open(ctx context.Context, store storage.Storage) error {
	reader := &headReader{ctx: ctx, store: store, source: s}
	all, err := segment.ReadIndex(reader, s.object)
	if s.index = slices.Clone(all.Within(s.groups)); len(s.index) == len(all) {
		s.hash = xxh3.New()
		_, _ = s.hash.Write(s.head[:reader.read]) // a hash never fails
	}
	if len(s.head) == reader.read {
		s.head = nil // it may be large, and has no block
	}
	return err
}

// read fills data with the blocks of extents, which follow those of the call before.
func (s *source) read(ctx context.Context, store storage.Storage, extents segment.Index, data []byte) ([]segment.Block, error) {
	offset, size := extents.Span()
	fromHead := copy(data, s.head[min(offset, int64(len(s.head))):])
	if err := s.fetch(ctx, store, offset+int64(fromHead), data[fromHead:]); err != nil {
		return nil, err
	}
	blocks, err := extents.Blocks(s.object.Name, data)
	if err != nil || s.hash == nil {
		return blocks, err
	}
	// Once all of it has been seen, a sound segment under the wrong name shows too.
	if _, _ = s.hash.Write(data); offset+size == s.object.Size && s.hash.Sum64() != s.object.Checksum {
		return nil, &ref.DamageError{Object: s.object.Name, Err: errors.New("checksum mismatch")}
	}
	return blocks, nil
}

func (s *source) fetch(ctx context.Context, store storage.Storage, offset int64, buffer []byte) error {
	if len(buffer) == 0 {
		return nil
	}
	stream, err := objects.OpenRange(ctx, store, s.object, offset, int64(len(buffer)))
	if err != nil {
		return err
	}
	return errors.Join(segment.ReadFull(stream, s.object.Name, buffer), stream.Close())
}

// headReader reads the start of a source in few requests, and keeps what it fetched as the head.
type headReader struct {
	*source
	ctx   context.Context
	store storage.Storage
	read  int
}

func (r *headReader) Read(p []byte) (int, error) {
	have := len(r.head)
	if want := int(min(r.object.Size, int64(max(headSize, r.read+len(p))))); want > have {
		r.head = append(r.head, make([]byte, want-have)...)
		if err := r.fetch(r.ctx, r.store, int64(have), r.head[have:]); err != nil {
			return 0, err
		}
	}
	n, err := bytes.NewReader(r.head[r.read:]).Read(p)
	r.read += n
	return n, err
}
