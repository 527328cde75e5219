package replay

import (
	"context"
	"math"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// batchesPerFold is what a fold has in memory: two downloads, and the result before and after it is joined up.
const batchesPerFold = 4

// Fold emits segments that add up to the same changes as the given ones, within so many
// bytes of memory. A key keeps one record, unless its group alone is too large.
func Fold(ctx context.Context, store storage.Storage, log []ref.Object, groups ref.Range,
	pool *offheap.Pool, memory int64, emit func(context.Context, []byte) error,
) error {
	part := ref.Part{Groups: groups}
	for _, object := range log {
		part.Log = append(part.Log, ref.Segment{Object: object})
	}
	l := NewLog([]ref.Part{part}, pool, memory)
	l.lapWeight, l.batchSize = math.MaxInt64, min(memory/batchesPerFold, segment.MaxSize/4)
	var merger segment.Merger
	return l.Download(ctx, store, func(ctx context.Context, batch Batch) error {
		folded, err := merger.Fold(batch.Segments)
		if folded == nil {
			return err
		}
		return emit(ctx, folded)
	})
}
