package changelog

import (
	"context"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// entryOverhead estimates what a key costs in the table beyond its bytes.
const entryOverhead = 40

// replay brings in the logs. If what they add up to fits the
// table they go there, which is quick and leaves it warm. Otherwise they stream to
// the delegate.
func (b *Backend) replay(ctx context.Context, parts []ref.Part) error {
	if slices.ContainsFunc(parts, func(p ref.Part) bool { return p.Base != nil || b.config.Replayed && len(p.Log) > 0 }) {
		b.withTable(b.table.DoubtDelegate)
	}
	if b.config.Replayed {
		parts = nil
	}
	if slices.ContainsFunc(parts, func(p ref.Part) bool { return len(p.Log) > 0 }) {
		b.withTable(b.join)
	}
	share := int64(b.fullShare())
	log := replay.NewLog(parts, b.pools.Sequential, share)
	b.withTable(func() {
		b.replaying, b.downloaded = true, log.Memory()
		b.upkeep()
	})

	var consume func(context.Context, [][]segment.Block) error
	err := log.Download(ctx, b.config.Storage, func(ctx context.Context, batch replay.Batch) error {
		if consume == nil {
			consume = b.replayToTable
			if float64(log.Size)*expansion(batch.Segments) > float64(share/2) {
				b.withTable(b.table.DoubtDelegate)
				consume = b.replayToDelegate
			}
		}
		return consume(ctx, batch.Segments)
	})
	if err != nil {
		return err
	}
	b.withTable(func() {
		b.seal()
		b.replaying, b.downloaded, b.counts = false, 0, counts{}
		b.observe()
	})
	return nil
}

func (b *Backend) withTable(f func()) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	f()
}

// expansion estimates, from one key group, the bytes of table that a byte of the segments needs.
func expansion(segments [][]segment.Block) float64 {
	var sample [][]segment.Block
	var in, out int
	for _, blocks := range segments {
		if len(blocks) > 0 && (len(sample) == 0 || blocks[0].Group == sample[0][0].Group) {
			sample, in = append(sample, blocks[:1]), in+len(blocks[0].Data)
		}
	}
	var merger segment.Merger
	// Damage will show again in the replay itself.
	_ = merger.Merge(sample, segment.AnyOrder, func(change statebackend.Change) bool {
		out += len(change.Key) + len(change.Value) + entryOverhead
		return true
	})
	return float64(max(1, out)) / float64(max(1, in))
}

func (b *Backend) replayToDelegate(ctx context.Context, segments [][]segment.Block) error {
	return replay.Apply(ctx, b.config.Delegate, segments)
}

func (b *Backend) replayToTable(ctx context.Context, segments [][]segment.Block) error {
	var writeErr error
	err := replay.Merge(ctx, segments, segment.AnyOrder, func(change statebackend.Change) bool {
		rowSize, _ := rowSizeOf(change.Key) // the merge has checked it
		writeErr = b.change(ctx, change.Key, rowSize, change.Value, change.Delete)
		return writeErr == nil
	})
	return errors.Join(err, writeErr)
}
