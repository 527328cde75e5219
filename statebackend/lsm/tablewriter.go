package lsm

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/statebackend"
)

// tableWriter turns changes in ascending order into tables, and ingests them together.
type tableWriter struct {
	d           *delegate
	paths       []string
	table       *sstable.Writer // the last of paths, while it is open
	keys, bytes int64           // in table
	end         []byte          // of the table's stripe, or nil
}

func (w *tableWriter) add(change statebackend.Change) error {
	if err := w.makeRoom(change.Key, len(change.Value)); err != nil {
		return err
	}
	if change.Delete {
		return w.table.Delete(change.Key)
	}
	return w.table.Set(change.Key, change.Value)
}

// deleteSized is a delete that tells Pebble's statistics about how large a value it hides.
func (w *tableWriter) deleteSized(key []byte, valueSize int) error {
	if err := w.makeRoom(key, 0); err != nil {
		return err
	}
	size := binary.AppendUvarint(nil, uint64(len(key)+valueSize))
	return w.table.Raw().Add(pebble.MakeInternalKey(key, 0, pebble.InternalKeyKindDeleteSized), size, false)
}

// makeRoom leaves the table open in which an entry belongs.
func (w *tableWriter) makeRoom(key []byte, valueSize int) error {
	if w.full() || w.end != nil && bytes.Compare(key, w.end) >= 0 {
		if err := w.finishTable(); err != nil {
			return err
		}
	}
	if w.table == nil {
		if err := w.startTable(); err != nil {
			return err
		}
		w.end = w.d.stripes.end(key)
	}
	w.keys++
	w.bytes += int64(len(key) + valueSize)
	return nil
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
