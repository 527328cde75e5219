package lsm

import (
	"context"
	"time"

	"go.uber.org/atomic"
)

const (
	// Space is reclaimed once deleted keys take up 1/garbageShare of the tables,
	// and minGarbage bytes. The share bounds the rewriting that a delete can cause.
	garbageShare = 3
	minGarbage   = 64 << 10

	// statisticsPoll is how soon to look again at tables whose statistics Pebble
	// is still loading. It has no event for that.
	statisticsPoll = 20 * time.Millisecond
)

// census describes the tables of a database.
type census struct {
	tables, upperKeys, bottomKeys int64
	// garbage estimates how many of the bytes belong to deleted keys.
	bytes, garbage uint64
	// bottomBytes is the part of bytes that is in the lowest level.
	bottomBytes uint64
	// narrowed says that some table is only a part of its file.
	complete, narrowed bool
}

func (d *delegate) takeCensus() (census, error) {
	levels, err := d.db.SSTables()
	c := census{complete: true}
	for level, tables := range levels {
		for _, table := range tables {
			stats := table.TableStats
			c.complete = c.complete && stats.NumEntries > 0
			c.narrowed = c.narrowed || table.Virtual
			c.tables++
			c.bytes += table.Size
			if level == len(levels)-1 {
				c.bottomKeys += int64(stats.NumEntries)
				c.bottomBytes += table.Size
			} else {
				c.upperKeys += int64(stats.NumEntries)
				c.garbage += stats.PointDeletionsBytesEstimate
			}
		}
	}
	c.garbage += d.unflushedDeletes.Load() * (c.bytes / uint64(max(1, c.upperKeys+c.bottomKeys)))
	return c, err
}

// tidyBytes returns nil if the census cannot tell.
func (c census) tidyBytes() *int64 {
	if c.narrowed {
		return nil
	}
	return new(int64(c.bytes - min(c.garbage, c.bytes)))
}

// upkeep follows each change to the tables, until the delegate stops.
func (d *delegate) upkeep() {
	var counted census
	count := func(c census) {
		d.pool.tables.Add(c.tables - counted.tables)
		d.pool.upperKeys.Add(c.upperKeys - counted.upperKeys)
		d.pool.bottomKeys.Add(c.bottomKeys - counted.bottomKeys)
		d.pool.tableBytes.Add(int64(c.bytes) - int64(counted.bytes))
		d.stripes.keys.Store(c.upperKeys + c.bottomKeys)
		counted = c
	}
	defer count(census{})

	var reclaiming atomic.Bool
	for {
		// Pebble announces a compaction just before others can see its result, under
		// one hold of its lock. Metrics takes that lock, so it waits out the gap.
		d.db.Metrics()
		c, err := d.takeCensus()
		if d.life.check(err) != nil {
			return
		}
		count(c)
		d.tidyBytes.Store(c.tidyBytes())
		if live := d.liveBytes.Load(); live > c.bytes {
			d.liveBytes.CompareAndSwap(live, c.bytes)
		}
		d.directory.refresh()
		d.pool.growCache()
		d.readers.invalidate()
		if (c.hasGarbage() || d.mayBeOverwritten(c)) && !reclaiming.Load() && d.written.Swap(false) {
			reclaiming.Store(true)
			d.busy.Go(func() {
				_ = d.life.check(d.reclaim(c))
				reclaiming.Store(false)
				d.changed.Raise()
			})
		}

		var poll <-chan time.Time
		if !c.complete {
			poll = time.After(statisticsPoll)
		}
		select {
		case <-d.changed:
		case <-poll:
		case <-d.life.ctx.Done():
			return
		}
	}
}

// hasGarbage reports whether deleted keys take up enough to pay for compacting everything.
func (c census) hasGarbage() bool { return c.garbage >= max(minGarbage, c.bytes/garbageShare) }

// mayBeOverwritten reports whether a small state has grown by half, and by a quarter since it was
// sampled. Pebble's levels bound the overwritten values in a large one, but one that is hardly
// larger than level 0 would be stored several times over.
func (d *delegate) mayBeOverwritten(c census) bool {
	return c.bytes <= 2*uint64(d.options.LBaseMaxBytes) && c.bytes >= max(minGarbage, c.bottomBytes*3/2, d.liveBytes.Load()*5/4)
}

// reclaim compacts everything, unless the tables have only grown by new keys. Pebble
// alone leaves a few tombstones above much data where they are until more is written.
func (d *delegate) reclaim(c census) error {
	if !c.hasGarbage() {
		if dead, err := d.sampleIsDead(d.life.ctx); !dead || err != nil {
			d.liveBytes.Store(c.bytes)
			d.written.Store(true) // statistics that load later may yet show garbage
			return err
		}
	}
	return d.compactAll(d.life.ctx)
}

func (d *delegate) compactAll(ctx context.Context) error {
	span := spanOf(d.groups)
	return d.db.Compact(ctx, span.Start, span.End, true)
}
