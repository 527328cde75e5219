package lsm

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/internal/delegatecheck"
)

// Apply makes all of the batch visible at once, and none of one that it refuses.
func (d *delegate) Apply(batch statebackend.Batch) error {
	if err := d.enter(); err != nil {
		return err
	}
	defer d.busy.Done()
	depth := int32(restoreStallDepth)
	if !batch.Restoring {
		d.scheduler.start()
		depth = stallDepth
	}
	if err := d.awaitLevel0(depth); err != nil {
		return err
	}

	large, err := d.newSplitter()
	if err != nil {
		return err
	}
	defer large.tables.discard()
	w := batchWriter{tables: tableWriter{d: d}, small: d.db.NewBatch(), limit: int(d.options.MemTableSize / 4)}
	defer w.discard()
	check := delegatecheck.Batch{Groups: d.groups}
	for change := range batch.Changes {
		if err := check.Next(change); err != nil {
			return err
		}
		if change, err = large.split(change); err == nil {
			err = w.add(change)
		}
		if err := d.life.check(err); err != nil {
			return err
		}
	}
	err = d.life.check(large.commitAround(&w))
	d.readers.invalidate()
	d.written.Store(!batch.Restoring)
	d.changed.Raise()
	return err
}

// awaitLevel0 holds a writer back while compaction is far behind.
func (d *delegate) awaitLevel0(depth int32) error {
	for d.db.Metrics().Levels[0].Sublevels >= depth {
		d.scheduler.start()
		select {
		case <-d.compacted:
		case <-d.life.ctx.Done():
			return d.life.err()
		}
	}
	return nil
}

// flush empties the memtable.
func (d *delegate) flush() error {
	if !d.unflushed {
		return nil
	}
	if err := d.life.check(d.db.Flush()); err != nil {
		return err
	}
	d.unflushed = false
	d.directory.resume()
	return nil
}

// batchWriter gathers changes for the memtable until they pass its limit. Then
// it writes them as tables instead: they are sorted already, so a memtable
// would only cost time and memory.
type batchWriter struct {
	small   *pebble.Batch // nil once past the limit
	limit   int
	deletes uint64
	tables  tableWriter
}

func (w *batchWriter) add(change statebackend.Change) error {
	if w.small != nil && w.small.Len()+len(change.Key)+len(change.Value) > w.limit {
		if err := w.spill(); err != nil {
			return err
		}
	}
	switch {
	case w.small == nil:
		return w.tables.add(change)
	case change.Delete:
		w.deletes++
		return w.small.Delete(change.Key, nil)
	default:
		return w.small.Set(change.Key, change.Value, nil)
	}
}

func (w *batchWriter) spill() error {
	small := w.small
	w.small = nil
	defer small.Close()
	for changes := small.Reader(); ; {
		kind, key, value, ok, err := changes.Next()
		if !ok {
			return err
		}
		if err := w.tables.add(statebackend.Change{Key: key, Value: value, Delete: kind == pebble.InternalKeyKindDelete}); err != nil {
			return err
		}
	}
}

func (w *batchWriter) commit() error {
	d := w.tables.d
	if w.small == nil {
		if err := d.flush(); err != nil {
			return err
		}
		defer d.directory.refresh()
		return w.tables.ingest()
	}
	if w.small.Empty() {
		return nil
	}
	d.unflushed = true
	d.directory.suspend()
	defer d.unflushedDeletes.Add(w.deletes)
	return w.small.Commit(pebble.NoSync)
}

// discard drops whatever has not been committed.
func (w *batchWriter) discard() {
	if w.small != nil {
		_ = w.small.Close()
	}
	w.tables.discard()
}
