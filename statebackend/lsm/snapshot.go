package lsm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// snapshot is a Pebble checkpoint: a directory of hard links. It pins nothing
// in the live database.
type snapshot struct {
	d   *delegate
	dir string

	mu     sync.RWMutex // held for reading while dir is in use
	closed bool
}

func (d *delegate) Snapshot() (statebackend.Snapshot, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	// A checkpoint leaves out the memtable.
	if err := d.flush(); err != nil {
		return nil, err
	}
	s := &snapshot{d: d, dir: d.newPath("snapshot-%d")}
	if err := d.life.check(blame(d.liveDir(), d.db.Checkpoint(s.dir))); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// use runs f unless the snapshot is closed or the delegate has stopped.
func (s *snapshot) use(f func() error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return statebackend.ErrClosed
	}
	if err := s.d.enter(); err != nil {
		return err
	}
	defer s.d.busy.Done()
	return f()
}

func (s *snapshot) Scan(ctx context.Context, visit statebackend.Visitor) error {
	return s.use(func() error {
		// Listing shows that the MANIFEST and the tables agree.
		if _, err := s.list(); err != nil {
			return s.d.life.fail(err)
		}
		return s.d.scanCopy(ctx, s.dir, s.d.groups, visitJoined, visit)
	})
}

func (s *snapshot) Files(ctx context.Context) (files []statebackend.SnapshotFile, err error) {
	err = s.use(func() error {
		files, err = s.list()
		if err := s.d.life.check(err); err != nil {
			return err
		}
		for _, file := range files {
			if err := ctx.Err(); err != nil {
				return err
			}
			if file.Immutable && !s.d.checked.contains(file.Name) {
				if err := s.d.life.check(s.d.checkTable(file.Path)); err != nil {
					return err
				}
			}
		}
		return s.d.life.err()
	})
	if err != nil {
		return nil, err
	}
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = file.Name
	}
	s.d.checked.replace(names)
	return files, nil
}

func (s *snapshot) list() ([]statebackend.SnapshotFile, error) {
	tables, err := s.tableGroups()
	if err != nil {
		return nil, err
	}
	names, err := s.d.fs.List(s.dir)
	if err != nil {
		return nil, err
	}
	for name := range tables {
		names = append(names, name) // So that a table that has vanished is missed.
	}
	slices.Sort(names)
	var files []statebackend.SnapshotFile
	for _, name := range slices.Compact(names) {
		path := filepath.Join(s.dir, name)
		info, err := s.d.fs.Stat(path)
		if err != nil {
			return nil, blame(path, err)
		}
		groups, isTable := tables[name]
		if !isTable {
			// Pebble takes a damaged last record of a MANIFEST for the end of it.
			if strings.HasSuffix(name, tableSuffix) {
				return nil, damage(s.dir, fmt.Errorf("its MANIFEST has lost table %s", name))
			}
			groups = s.d.groups
		}
		files = append(files, statebackend.SnapshotFile{
			Name:      name,
			Size:      info.Size(),
			Groups:    groups,
			Immutable: isTable,
			Path:      path,
			Open:      func() (statebackend.FileReader, error) { return s.open(path) },
		})
	}
	return files, nil
}

// tableGroups returns the key groups that each table file is used for. It asks
// the snapshot's own MANIFEST, since the live database has moved on.
func (s *snapshot) tableGroups() (map[string]ref.Range, error) {
	db, err := pebble.Open(s.dir, s.d.dormantOptions(true))
	if err != nil {
		return nil, blame(s.dir, err)
	}
	levels, err := db.SSTables()
	files := map[string]ref.Range{}
	for _, table := range slices.Concat(levels...) {
		name := tableName(table)
		groups := ref.Range{Start: bytekey.GroupOf(table.Smallest.UserKey), End: bytekey.GroupOf(table.Largest.UserKey) + 1}
		if other, ok := files[name]; ok {
			groups = ref.Range{Start: min(groups.Start, other.Start), End: max(groups.End, other.End)}
		}
		files[name] = groups
	}
	return files, errors.Join(err, db.Close())
}

func (s *snapshot) open(path string) (reader statebackend.FileReader, err error) {
	err = s.use(func() error {
		// Not through the shield, which would turn the end of a table into damage.
		file, err := s.d.fs.FS.Open(path)
		if err != nil {
			return s.d.life.fail(blame(path, err))
		}
		reader = yieldingReader{file, s.d.fs.way}
		return nil
	})
	return reader, err
}

// yieldingReader makes the upload of a file give way to checkpoints.
type yieldingReader struct {
	statebackend.FileReader
	way *rightofway.Way
}

func (r yieldingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.way.Give()
	return r.FileReader.ReadAt(p, offset)
}

func (s *snapshot) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.d.fs.RemoveAll(s.dir)
}

// scanCopy visits some key groups of a database other than the live one.
func (d *delegate) scanCopy(ctx context.Context, dir string, groups ref.Range, traverse traversal, visit statebackend.Visitor) error {
	db, err := pebble.Open(dir, d.dormantOptions(true))
	if err != nil {
		return d.life.fail(blame(dir, err))
	}
	defer db.Close()
	span := spanOf(groups)
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End})
	if err != nil {
		return d.life.fail(err)
	}
	defer it.Close()
	var cancelled error
	err = traverse(it, false, func(key, value []byte) bool {
		cancelled = ctx.Err()
		return cancelled == nil && d.life.err() == nil && visit(key, value)
	})
	if err := d.life.check(err); err != nil {
		return err
	}
	return cancelled
}

// checkTable reads every block of a table from the disk, past the cache.
func (d *delegate) checkTable(path string) error {
	table, err := d.openTable(path)
	if err != nil {
		return blame(path, err)
	}
	return errors.Join(blame(path, table.ValidateBlockChecksums()), table.Close())
}

// blame names path in an error that means damage. Other errors pass unchanged.
func blame(path string, err error) error {
	if pebble.IsCorruptionError(err) || record.IsInvalidRecord(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, pebble.ErrDBDoesNotExist) {
		return damage(path, err)
	}
	return err
}

// checkedTables names the files that were sound when they were restored or last listed.
type checkedTables struct {
	mu     sync.Mutex
	sorted []string
}

func (c *checkedTables) contains(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := slices.BinarySearch(c.sorted, name)
	return found
}

// replace takes over names.
func (c *checkedTables) replace(names []string) {
	slices.Sort(names)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sorted = names
}
