package lsm

import (
	"bytes"
	"context"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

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

	w := batchWriter{tables: tableWriter{d: d}, small: d.db.NewBatch(), limit: int(d.options.MemTableSize / 4)}
	defer w.discard()
	check := delegatecheck.Batch{Groups: d.groups}
	for change := range batch.Changes {
		if err := check.Next(change); err != nil {
			return err
		}
		if err := d.life.check(w.add(change)); err != nil {
			return err
		}
	}
	err := d.life.check(w.commit())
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

// tableWriter turns changes in ascending order into tables, and ingests them together.
type tableWriter struct {
	d           *delegate
	paths       []string
	table       *sstable.Writer // the last of paths, while it is open
	keys, bytes int64           // in table
	end         []byte          // of the table's stripe, or nil
}

func (w *tableWriter) add(change statebackend.Change) error {
	// A huge value gets a table to itself, which overlaps no other and so is not rewritten.
	huge := int64(len(change.Value)) >= w.d.options.TargetFileSizes[0]/2
	if huge || w.full() || w.end != nil && bytes.Compare(change.Key, w.end) >= 0 {
		if err := w.finishTable(); err != nil {
			return err
		}
	}
	if w.table == nil {
		if err := w.startTable(); err != nil {
			return err
		}
		w.end = w.d.stripes.end(change.Key)
	}
	w.keys++
	w.bytes += int64(len(change.Key) + len(change.Value))
	if change.Delete {
		return w.table.Delete(change.Key)
	}
	if err := w.table.Set(change.Key, change.Value); err != nil || !huge {
		return err
	}
	defer collectCopies(len(change.Value))
	return w.finishTable()
}

// full lets a table grow larger than a compaction's, since a reader pays for
// each step from one table of a level to another; but not its filter.
func (w *tableWriter) full() bool {
	target := w.d.options.TargetFileSizes[0]
	return w.bytes >= 4*target || w.keys*filterBitsPerKey/8 >= target/16
}

func (w *tableWriter) startTable() error {
	path := w.d.newPath("ingest-%d" + tableSuffix)
	file, err := w.d.fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w.paths = append(w.paths, path)
	w.table = sstable.NewWriter(objstorageprovider.NewFileWritable(file), w.d.options.MakeWriterOptions(0, w.d.db.TableFormat()))
	return nil
}

func (w *tableWriter) finishTable() error {
	table := w.table
	w.table, w.keys, w.bytes = nil, 0, 0
	if table == nil {
		return nil
	}
	return table.Close()
}

func (w *tableWriter) ingest() error {
	if err := w.d.life.check(w.finishTable()); err != nil || len(w.paths) == 0 {
		return err
	}
	if err := w.d.db.Ingest(context.Background(), w.paths); err != nil {
		return err
	}
	w.paths = nil
	return nil
}

func (w *tableWriter) discard() {
	_ = w.finishTable()
	for _, path := range w.paths {
		_ = w.d.fs.Remove(path)
	}
}
