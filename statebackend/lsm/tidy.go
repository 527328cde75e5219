package lsm

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	// Compacting pays if 1/deadShare of a sample is dead. That has partBytes from each of sampleParts.
	deadShare   = 4
	sampleParts = 8
	partBytes   = 1 << 20

	// A table is tiny below 1/tinyShare of the usual size. They are merged once
	// they outnumber the others by spareTiny, so each pays for at most one rewritten table.
	tinyShare = 32
	spareTiny = 16
)

// Tidy does what upkeep would soon do, and what is only worth doing for a base, which is stored for long.
func (d *delegate) Tidy(ctx context.Context) error {
	return d.maintain(ctx, func(ctx context.Context) error {
		c, err := d.completeCensus(ctx)
		if err != nil {
			return err
		}
		worthwhile := c.hasGarbage()
		// Only keys above the lowest level can hide others.
		if !worthwhile && c.bytes >= minGarbage && (c.upperKeys*deadShare >= c.bottomKeys || (c.bytes-c.bottomBytes)*deadShare >= c.bottomBytes) {
			if worthwhile, err = d.sampleIsDead(ctx); err != nil {
				return err
			}
		}
		if worthwhile {
			d.scheduler.start()
			if err := d.compactAll(ctx); err != nil {
				return err
			}
		}
		return d.mergeTiny(ctx)
	})
}

// maintain runs work on the tables, with an empty memtable. That ctx has ended is no fault.
func (d *delegate) maintain(ctx context.Context, work func(context.Context) error) error {
	if err := d.enter(); err != nil {
		return err
	}
	defer d.busy.Done()
	if err := d.flush(); err != nil {
		return err
	}
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.life.ctx, cancel)()
	err := work(working)
	if err != nil && err == working.Err() { //nolint:errorlint // only the bare error is no fault
		if err := d.life.err(); err != nil {
			return err
		}
		return ctx.Err()
	}
	return d.life.check(err)
}

func (d *delegate) completeCensus(ctx context.Context) (census, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, statisticsPoll) {
		if c, err := d.takeCensus(); err != nil || c.complete {
			return c, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return census{}, ctx.Err()
		}
	}
}

// sampleIsDead reads key groups, and compares what it gets with what it steps over.
// Unlike Pebble's statistics, that tells overwritten values from those of new keys.
// Groups are written and compacted a range at a time, so it reads from every part.
func (d *delegate) sampleIsDead(ctx context.Context) (dead bool, err error) {
	it, err := d.db.NewIter(nil)
	if err != nil {
		return false, err
	}
	var live uint64
	passed := func() uint64 { return it.Stats().InternalStats.KeyBytes + it.Stats().InternalStats.ValueBytes }
	for part := range sampleParts {
		mostLive, mostPassed := live+partBytes, passed()+partBytes
		share := statebackend.GroupsOf(part, d.groups.Len(), sampleParts)
		for i := share.Start; i < share.End && passed() < mostPassed && ctx.Err() == nil && err == nil; i++ {
			span := spanOf(ref.Range{Start: d.groups.Start + i, End: d.groups.Start + i + 1})
			it.SetBounds(span.Start, span.End)
			err = visitStored(it, false, func(key, value []byte) bool {
				live += uint64(len(key) + len(value))
				return live < mostLive
			})
		}
	}
	dead = passed() > live && (passed()-live)*deadShare >= passed()
	if closeErr := it.Close(); err == nil {
		err = closeErr
	}
	return dead, err
}

// mergeTiny rewrites the tiny tables that earlier bases have, if they are many.
// Keys that only rise leave one for each base, and Pebble merges only tables that overlap.
func (d *delegate) mergeTiny(ctx context.Context) error {
	levels, err := d.db.SSTables()
	if err != nil {
		return err
	}
	tables := slices.Concat(levels...)
	slices.SortFunc(tables, func(a, b pebble.SSTableInfo) int { return bytes.Compare(a.Smallest.UserKey, b.Smallest.UserKey) })

	// A stretch is a run of tables that overlap. Rewriting whole ones splits no table.
	var stretch, span pebble.KeyRange
	tiny, hasTiny := 0, false
	for _, table := range tables {
		if bytes.Compare(table.Smallest.UserKey, stretch.End) >= 0 {
			stretch.Start, hasTiny = table.Smallest.UserKey, false
		}
		if end := append(slices.Clone(table.Largest.UserKey), 0); bytes.Compare(end, stretch.End) > 0 {
			stretch.End = end
		}
		if table.Size < uint64(d.options.TargetFileSizes[0]/tinyShare) && d.checked.contains(tableName(table)) {
			if tiny, hasTiny = tiny+1, true; tiny == 1 {
				span.Start = stretch.Start
			}
		}
		if hasTiny {
			span.End = stretch.End
		}
	}
	if tiny <= spareTiny+len(tables)-tiny {
		return nil
	}
	return d.rewrite(ctx, span)
}

// rewrite replaces all that the tables have in a span with new tables of its live keys.
// Only the goroutine that calls Apply may call it, with an empty memtable.
func (d *delegate) rewrite(ctx context.Context, span pebble.KeyRange) error {
	it, err := d.db.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End})
	if err != nil {
		return err
	}
	tables := tableWriter{d: d}
	defer tables.discard()
	err = d.life.check(visitStored(it, false, func(key, value []byte) bool {
		return ctx.Err() == nil && d.life.check(tables.add(statebackend.Change{Key: key, Value: value})) == nil
	}))
	if err := cmp.Or(d.life.check(it.Close()), err, ctx.Err()); err != nil {
		return err
	}
	return tables.replace(span)
}

// replace puts the tables, which may be none, in the place of all that the database has in a span.
func (w *tableWriter) replace(span pebble.KeyRange) (err error) {
	d := w.d
	if err := d.life.check(w.finishTable()); err != nil {
		return err
	}
	if len(w.paths) == 0 {
		err = d.db.Excise(context.Background(), span)
	} else {
		_, err = d.db.IngestAndExcise(context.Background(), w.paths, nil, nil, span)
	}
	if err == nil {
		w.paths = nil
	}
	d.directory.refresh()
	d.readers.invalidate()
	d.changed.Raise()
	return d.life.check(err)
}
