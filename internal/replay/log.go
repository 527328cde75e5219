// Package replay downloads stored segments, and merges them into the changes that they add up to.
package replay

import (
	"bytes"
	"context"
	"errors"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// A log of small segments takes as long as its round trips, so many are made at once: one
	// for each bytesPerRequest of memory, which keeps down the sum over the stores of a budget.
	minRequests, maxRequests = 8, 192
	bytesPerRequest          = 256 << 10
	// maxMerged bounds the segments in one merge, however small they are.
	maxMerged = 1024
	// headSize is read first from each segment. It holds the index, unless there
	// are very many key groups, and all of a small segment.
	headSize = 8 << 10
)

// Log is the logs of some parts, one after another.
type Log struct {
	pool   *offheap.Pool
	pieces []piece
	// Size is that of all the segments.
	Size      int64
	batchSize int64
	requests  int
}

// piece is what a segment holds for some key groups.
type piece struct {
	object ref.Object
	groups ref.Range
	// size is at least that of the data.
	size   int64
	data   []byte
	blocks []segment.Block
}

// NewLog plans the download of the parts' logs within so many bytes of a pool.
func NewLog(parts []ref.Part, pool *offheap.Pool, memory int64) *Log {
	l := &Log{pool: pool, batchSize: memory / 4, requests: requestsFor(memory)}
	for _, part := range parts {
		for _, s := range part.Log {
			l.pieces, l.Size = append(l.pieces, piece{object: s.Object, groups: part.Groups, size: s.Object.Size}), l.Size+s.Object.Size
		}
	}
	// Two batches are in memory at a time, unless one can hold it all.
	if l.Size <= memory*5/8 {
		l.batchSize = l.Size
	}
	return l
}

func requestsFor(memory int64) int {
	return int(min(max(memory/bytesPerRequest, minRequests), maxRequests))
}

// Memory returns the bytes that Download holds at a time.
func (l *Log) Memory() int64 { return min(l.Size, 2*l.batchSize) }

// Download lends the segments to consume in order, a batch at a time. It fetches each batch
// while the one before is being consumed. A missing or altered segment gives a *ref.DamageError.
func (l *Log) Download(ctx context.Context, store storage.Storage, consume func(context.Context, [][]segment.Block) error) error {
	defer l.free(l.pieces)
	var current []piece
	for rest := l.pieces; len(rest) > 0 || len(current) > 0; {
		next := rest[:batchLength(rest, l.batchSize)]
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(1 + l.requests)
		if len(current) > 0 {
			group.Go(func() error { return consume(ctx, blocksOf(current)) })
		}
		for i := range next {
			group.Go(func() error { return next[i].fetch(ctx, store, l.pool) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		l.free(current)
		current, rest = next, rest[len(next):]
	}
	return nil
}

func batchLength(pieces []piece, size int64) int {
	for i, p := range pieces {
		if size -= p.size; i > 0 && size < 0 || i == maxMerged {
			return i
		}
	}
	return len(pieces)
}

func blocksOf(pieces []piece) [][]segment.Block {
	blocks := make([][]segment.Block, len(pieces))
	for i, p := range pieces {
		blocks[i] = p.blocks
	}
	return blocks
}

func (l *Log) free(pieces []piece) {
	for i := range pieces {
		l.pool.Free(pieces[i].data)
		pieces[i].data, pieces[i].blocks = nil, nil
	}
}

// fetch reads a segment's index, and then only the blocks of the piece's key groups.
func (p *piece) fetch(ctx context.Context, store storage.Storage, pool *offheap.Pool) error {
	source := &rangeReader{ctx: ctx, store: store, object: p.object}
	index, err := segment.ReadIndex(source, p.object)
	if err != nil {
		return err
	}
	owned := index.Within(p.groups)
	offset, size := owned.Span()
	p.data = pool.Alloc(int(size))
	offheap.Populate(p.data)
	fromHead := copy(p.data, source.head[min(offset, int64(len(source.head))):])
	if err := source.fetch(offset+int64(fromHead), p.data[fromHead:]); err != nil {
		return err
	}
	if p.blocks, err = owned.Blocks(p.object.Name, p.data); err != nil || len(owned) < len(index) || len(index) == 0 {
		return err
	}
	// With all of it in hand, a sound segment under the wrong name shows too.
	hash := xxh3.New()
	_, _ = hash.Write(source.head[:offset]) // a hash never fails
	_, _ = hash.Write(p.data)
	if hash.Sum64() != p.object.Checksum {
		return &ref.DamageError{Object: p.object.Name, Err: errors.New("checksum mismatch")}
	}
	return nil
}

// rangeReader reads the start of an object in few requests, and keeps what it fetched.
type rangeReader struct {
	ctx    context.Context
	store  storage.Storage
	object ref.Object
	head   []byte
	read   int
}

func (r *rangeReader) Read(p []byte) (int, error) {
	have := len(r.head)
	if want := int(min(r.object.Size, int64(max(headSize, r.read+len(p))))); want > have {
		r.head = append(r.head, make([]byte, want-have)...)
		if err := r.fetch(int64(have), r.head[have:]); err != nil {
			return 0, err
		}
	}
	n, err := bytes.NewReader(r.head[r.read:]).Read(p)
	r.read += n
	return n, err
}

func (r *rangeReader) fetch(offset int64, buffer []byte) error {
	if len(buffer) == 0 {
		return nil
	}
	stream, err := objects.OpenRange(r.ctx, r.store, r.object, offset, int64(len(buffer)))
	if err != nil {
		return err
	}
	return errors.Join(segment.ReadFull(stream, r.object.Name, buffer), stream.Close())
}
