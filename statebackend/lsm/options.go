package lsm

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
)

const (
	// formatVersion is part of the stored format: older releases cannot read a higher one.
	formatVersion = pebble.FormatValueSeparation

	filterBitsPerKey = 10
	blockSize        = 4 << 10

	// Level 0 is compacted from compactDepth overlapping tables on, with more than
	// one core from hurryDepth, and at stallDepth Apply waits. A deeper level 0
	// means less rewriting, and one more filter to ask in each read.
	compactDepth = 4
	hurryDepth   = 8
	stallDepth   = 12
	// A base may be at stallDepth already, and its restore should not wait for a compaction.
	restoreStallDepth = 2 * stallDepth

	// retryPause slows down background work that Pebble repeats without end or delay.
	retryPause = 100 * time.Millisecond
)

// newOptions returns the options of a delegate that is one of so many members of its pool.
func (d *delegate) newOptions(members int, uncompressed bool) *pebble.Options {
	cacheSize := d.pool.size
	// Sizes are fixed at open, before it is known how many members will come.
	// Dividing by the number so far makes their sum grow only with its logarithm.
	share := cacheSize / int64(members)

	o := &pebble.Options{
		FS:                  d.fs,
		Cache:               d.pool.cache,
		FileCache:           d.pool.files,
		Logger:              pebbleLogger{d.life},
		EventListener:       d.newListener(),
		FormatMajorVersion:  formatVersion,
		DisableWAL:          true,
		MaxManifestFileSize: 1, // Every base has a copy, and Purge needs a new one. Pebble spaces them out.

		MemTableSize: uint64(clamp(share/32, 32<<10, 8<<20)),
		// About what level 0 gathers from the changelog's batches before it is compacted, twice over.
		LBaseMaxBytes:         clamp(share*4, 4<<20, 1<<30),
		L0CompactionThreshold: 2 * compactDepth, // Pebble counts each overlap twice.
		// Pebble's own stall outlasts a fault, and does not hold back ingestion. Apply has its own.
		L0StopWritesThreshold:      math.MaxInt32,
		CompactionConcurrencyRange: func() (lower, upper int) { return 1, maxCompactions(cacheSize) },
	}
	// A table's filter is one block, which must be small beside a shard of the cache.
	for level := range o.TargetFileSizes {
		o.TargetFileSizes[level] = clamp(cacheSize/4, 2<<20, 32<<20)
	}
	o.Levels[0] = pebble.LevelOptions{ // The other levels inherit these.
		BlockSize:    blockSize,
		FilterPolicy: bloom.FilterPolicy(filterBitsPerKey),
		Compression:  compression(uncompressed),
	}
	o.Experimental.L0CompactionConcurrency = hurryDepth
	o.Experimental.SpanPolicyFunc = d.stripes.spanPolicy
	o.Experimental.ReadSamplingMultiplier = -1 // Reads must not cause tables to be rewritten and uploaded again.
	o.Experimental.TombstoneDenseCompactionThreshold = 0.25
	// A queued ingestion is recorded in the write-ahead log alone.
	o.Experimental.DisableIngestAsFlushable = func() bool { return true }
	o.EnsureDefaults()
	return o
}

// dormantOptions are for a copy of a database, of which some tables may be absent:
// nothing reads a table unless asked to.
func (d *delegate) dormantOptions(readOnly bool) *pebble.Options {
	o := d.options.Clone()
	o.ReadOnly = readOnly
	o.ErrorIfNotExists = true
	o.DisableAutomaticCompactions = true
	o.DisableTableStats = true
	o.DisableConsistencyCheck = true
	o.Experimental.CompactionScheduler = newScheduler(d.life.ctx, d.pool.compactions)
	return o
}

// compression keeps a block compressed only if that saves enough to pay for
// decompressing it at each miss. Filters and indexes never do.
func compression(off bool) func() *sstable.CompressionProfile {
	profile := *sstable.NoCompression
	if !off {
		profile = *sstable.FastestCompression
		profile.OtherBlocks = sstable.NoCompression.OtherBlocks
		profile.MinReductionPercent = 25
	}
	return func() *sstable.CompressionProfile { return &profile }
}

func clamp(n, lowest, highest int64) int64 { return min(max(n, lowest), highest) }

// newListener's functions may run under Pebble's lock, so they do not call into it.
func (d *delegate) newListener() *pebble.EventListener {
	return &pebble.EventListener{
		DataCorruption:  func(info pebble.DataCorruptionInfo) { _ = d.life.fail(damage(info.Path, info.Details)) },
		BackgroundError: d.backgroundError,
		FlushBegin:      func(pebble.FlushInfo) { d.unflushedDeletes.Store(0) },
		FlushEnd:        func(pebble.FlushInfo) { d.changed.Raise() },
		CompactionEnd: func(info pebble.CompactionInfo) {
			d.compactionFailed.Store(info.Err != nil)
			d.changed.Raise()
			d.compacted.Raise()
		},
	}
}

func (d *delegate) backgroundError(err error) {
	// A compaction is not tried again, and reports its error under Pebble's lock.
	if d.compactionFailed.Swap(false) || d.life.err() == nil {
		_ = d.life.fail(err)
		return
	}
	// Loading the statistics of an unreadable table would spin until Close.
	select {
	case <-time.After(retryPause):
	case <-d.life.closed.Done():
	}
}

// pebbleLogger turns Pebble's fatal errors into faults of the delegate.
type pebbleLogger struct{ life *lifetime }

func (l pebbleLogger) Infof(format string, args ...any) { l.log(slog.LevelDebug, format, args) }

func (l pebbleLogger) Errorf(format string, args ...any) { l.log(slog.LevelWarn, format, args) }

func (l pebbleLogger) Fatalf(format string, args ...any) {
	_ = l.life.fail(fmt.Errorf(format, args...))
}

func (l pebbleLogger) log(level slog.Level, format string, args []any) {
	if ctx := context.Background(); l.life.logger.Enabled(ctx, level) {
		l.life.logger.Log(ctx, level, "pebble", "message", fmt.Sprintf(format, args...))
	}
}
