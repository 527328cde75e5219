package replay

import (
	"context"
	"math"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// batchesPerFold is what a fold has in memory: two downloads, and the result before and after it is joined up.
	batchesPerFold = 4
	// minFoldIndexes is what the segments' indexes may take however small the memory.
	minFoldIndexes = 4 << 20
)

// Fold emits segments that add up to the same changes as the given ones, within so many bytes of
// memory and a quarter more for indexes. A key keeps one record, unless its group alone is too large.
func Fold(ctx context.Context, store storage.Storage, log []ref.Object, groups ref.Range,
	pool *offheap.Pool, memory int64, emit func(context.Context, []byte) error,
) error {
	var part ref.Part
	var indexes int64
	for _, object := range log {
		part.Log, indexes = append(part.Log, ref.Segment{Object: object}), indexes+indexMemory(object, groups)
	}
	// All segments must be in one lap. So if their indexes are too large, each pass takes some of the key groups.
	passes := int(1 + indexes/max(minFoldIndexes, memory/4))
	width := (groups.Len() + passes - 1) / passes
	var merger segment.Merger
	for start := groups.Start; start < groups.End; start += width {
		part.Groups = ref.Range{Start: start, End: min(start+width, groups.End)}
		l := NewLog([]ref.Part{part}, pool, memory)
		l.lapWeight, l.batchSize = math.MaxInt64, min(memory/batchesPerFold, segment.MaxSize/4)
		err := l.Download(ctx, store, func(ctx context.Context, batch Batch) error {
			folded, err := merger.Fold(batch.Segments)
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
