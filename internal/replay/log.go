// Package replay downloads stored segments, and merges them into the changes that they add up to.
package replay

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// Segments are merged a lap at a time: as many as the memory has room for by their weights, within these bounds.
	minLap, maxLap = 8, 1024
	minWeight      = 256 << 10
	// A log of small segments takes as long as its round trips, so many are made at once: one
	// for each minWeight of memory, which keeps down the sum over the stores of a budget.
	maxRequests = 192
)

// Log is the logs of some parts, one after another.
type Log struct {
	// Size is that of all the segments.
	Size int64

	sources              []source
	pool                 *offheap.Pool
	batchSize, lapWeight int64
	// oversize is what a batch may take instead, if that is more.
	oversize int64
	requests int
}

// Batch is the next segments of some key groups, oldest first.
type Batch struct {
	// Segments has the blocks of each, and Groups the key groups for which those are all of its blocks.
	Segments [][]segment.Block
	Groups   []ref.Range

	data []byte
	// total is the size of all the batches of the lap that have these key groups.
	total int64
}

// NewLog plans the download of the parts' logs within so many bytes of a pool.
func NewLog(parts []ref.Part, pool *offheap.Pool, memory int64) *Log {
	l := &Log{pool: pool, batchSize: memory / 4, lapWeight: min(memory, maxLap*minWeight), requests: int(min(max(memory/minWeight, minLap), maxRequests))}
	for _, part := range parts {
		for _, s := range part.Log {
			l.sources, l.Size = append(l.sources, source{object: s.Object, groups: part.Groups}), l.Size+s.Object.Size
		}
	}
	// Two batches are in memory at a time, unless one can hold it all.
	if l.Size <= memory*5/8 {
		l.batchSize = l.Size
	}
	return l
}

// Memory returns the bytes of blocks that Download holds at a time, unless one batch alone is larger.
func (l *Log) Memory() int64 { return min(l.Size, 2*l.batchSize) }

// Download lends the log to consume, a batch at a time, and fetches each while the one before is being consumed, if both fit.
// A missing or altered segment gives a *ref.DamageError, perhaps only after a part of it has been consumed.
func (l *Log) Download(ctx context.Context, store storage.Storage, consume func(context.Context, Batch) error) error {
	for rest := l.sources; len(rest) > 0; {
		lap := slices.Clone(rest[:l.lapLength(rest)]) // so that their indexes go with the lap
		rest = rest[len(lap):]
		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(l.requests)
		for i := range lap {
			group.Go(func() error { return lap[i].open(groupCtx, store) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := l.stream(ctx, store, plan(lap, max(l.batchSize, l.oversize)), consume); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) lapLength(sources []source) int {
	room := l.lapWeight
	for i := range sources {
		if room -= sources[i].weight(); room < 0 && i >= minLap {
			return i
		}
	}
	return len(sources)
}

func (l *Log) stream(ctx context.Context, store storage.Storage, batches [][]piece, consume func(context.Context, Batch) error) error {
	var current Batch
	defer func() { l.pool.Free(current.data) }()
	for len(batches) > 0 || len(current.Segments) > 0 {
		var pieces []piece
		if len(batches) > 0 && (len(current.Segments) == 0 || int64(len(current.data))+sizeOf(batches[0]) <= l.Memory()) {
			pieces, batches = batches[0], batches[1:]
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(1 + l.requests)
		if len(current.Segments) > 0 {
			group.Go(func() error { return consume(ctx, current) })
		}
		next := l.fetch(ctx, store, pieces, group)
		err := group.Wait()
		l.pool.Free(current.data)
		if current = next; err != nil {
			return err
		}
	}
	return nil
}

// fetch returns a batch that is filled once group has ended.
func (l *Log) fetch(ctx context.Context, store storage.Storage, pieces []piece, group *errgroup.Group) Batch {
	batch := Batch{Segments: make([][]segment.Block, len(pieces)), data: l.pool.Alloc(int(sizeOf(pieces)))}
	offheap.Populate(batch.data)
	rest := batch.data
	for i, p := range pieces {
		data := rest[:p.size]
		batch.total = p.total
		if batch.Groups, rest = append(batch.Groups, p.groups), rest[p.size:]; len(p.extents) > 0 {
			segments := batch.Segments
			group.Go(func() (err error) {
				segments[i], err = p.read(ctx, store, p.extents, data)
				return err
			})
		}
	}
	return batch
}
