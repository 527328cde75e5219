package replay

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// batchesPerFold is what a fold has in memory: two downloads, and the result before and after it is joined up.
const batchesPerFold = 4

// Fold emits segments that add up to the same changes as the given ones, within so many bytes of
// memory. It takes a few key groups at a time, so a key keeps one record unless its group alone is too large.
func Fold(ctx context.Context, store storage.Storage, log []ref.Object, groups ref.Range,
	pool *offheap.Pool, memory int64, emit func(context.Context, []byte) error,
) error {
	batchSize, requests := min(memory/batchesPerFold, segment.MaxSize/4), requestsFor(memory)
	indexes, err := readIndexes(ctx, store, log, requests)
	if err != nil {
		return err
	}
	var merger segment.Merger
	for _, stretch := range divide(groups, indexes, batchSize) {
		l := &Log{pool: pool, batchSize: batchSize, requests: requests}
		for i, index := range indexes {
			if _, size := index.Within(stretch).Span(); size > 0 {
				l.pieces = append(l.pieces, piece{object: log[i], groups: stretch, size: size})
			}
		}
		err := l.Download(ctx, store, func(ctx context.Context, segments [][]segment.Block) error {
			folded, err := merger.Fold(segments)
			if folded == nil {
				return err
			}
			return emit(ctx, folded)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readIndexes(ctx context.Context, store storage.Storage, log []ref.Object, requests int) ([]segment.Index, error) {
	indexes := make([]segment.Index, len(log))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requests)
	for i, object := range log {
		group.Go(func() (err error) {
			indexes[i], err = segment.ReadIndex(&rangeReader{ctx: ctx, store: store, object: object}, object)
			return err
		})
	}
	return indexes, group.Wait()
}

// divide cuts groups into stretches whose blocks take at most limit, or that are one group.
func divide(groups ref.Range, indexes []segment.Index, limit int64) []ref.Range {
	sizes := make([]int64, groups.Len())
	for _, index := range indexes {
		for _, extent := range index.Within(groups) {
			sizes[extent.Group-groups.Start] += extent.Size
		}
	}
	var stretches []ref.Range
	var used int64
	for i, size := range sizes {
		if used += size; i == 0 || used > limit {
			stretches, used = append(stretches, ref.Range{Start: groups.Start + i}), size
		}
		stretches[len(stretches)-1].End = groups.Start + i + 1
	}
	return stretches
}
