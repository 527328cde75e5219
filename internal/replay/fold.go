package replay

import (
	"context"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// batchesPerFold is what a fold has in memory: two downloads, and the result before and after it is joined up.
	batchesPerFold = 4
	// foldLapWeight is the least for a fold, which gains nothing from laps that are shorter than the state. Their indexes take 4 MiB.
	foldLapWeight = 256 * minWeight
)

// Fold emits segments that add up to the same changes as the given ones, within so many
// bytes of memory. A key keeps one record for each lap, unless its group alone is too large.
func Fold(ctx context.Context, store storage.Storage, log []ref.Object, groups ref.Range,
	pool *offheap.Pool, memory int64, emit func(context.Context, []byte) error,
) error {
	part := ref.Part{Groups: groups}
	for _, object := range log {
		part.Log = append(part.Log, ref.Segment{Object: object})
	}
	l := NewLog([]ref.Part{part}, pool, memory)
	l.lapWeight, l.batchSize = max(foldLapWeight, 4*memory), min(memory/batchesPerFold, segment.MaxSize/4)
	var merger segment.Merger
	return l.Download(ctx, store, func(ctx context.Context, batch Batch) error {
		folded, err := merger.Fold(batch.Segments)
		if folded == nil {
			return err
		}
		return emit(ctx, folded)
	})
}
