package lsm

import (
	"bytes"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/atomic"
)

// directory is the short way to a key when state is larger than the cache.
// There nearly every block that Pebble caches is evicted before its second use,
// and the caching costs more than the read. The directory holds the tables'
// filters and indexes instead, as far as they fit, and reads the block that has the key.
//
// It is only ever a short cut. While it cannot answer (a memtable is in use, there
// are too many tables, a table has just gone, or a block is damaged), Pebble does.
type directory struct {
	d       *delegate
	current atomic.Pointer[tableRuns] // nil while there is no short cut

	// refreshing orders refreshes. It is held across calls into Pebble, which mu is not.
	refreshing sync.Mutex
	suspended  bool

	mu      sync.Mutex
	indexes map[string]heldIndex // by path
}

// heldIndex is an index with its claim on the cache's memory.
type heldIndex struct {
	*tableIndex
	unreserve func()
}

// tableRuns lists runs of disjoint, sorted tables, the newest run first.
// It stays right across compactions, which change no key's value.
type tableRuns [][]runTable

type runTable struct {
	// The file may hold stale keys beyond these bounds, which are inclusive.
	smallest, largest []byte
	path              string
	index             *tableIndex
}

type lookupResult int

const (
	undecided lookupResult = iota
	present
	absent
	notInTable
)

// get returns present, absent or undecided. A value is lent until the cursor's next use.
func (runs tableRuns) get(cursor *blockCursor, key []byte) ([]byte, lookupResult) {
	for _, run := range runs {
		i := sort.Search(len(run), func(i int) bool { return bytes.Compare(run[i].largest, key) >= 0 })
		if i == len(run) || bytes.Compare(run[i].smallest, key) > 0 {
			continue
		}
		if value, result := cursor.get(run[i].index, key); result != notInTable {
			return value, result
		}
	}
	return nil, absent
}

// suspend must come before any write to the memtable.
func (dir *directory) suspend() {
	dir.refreshing.Lock()
	defer dir.refreshing.Unlock()
	dir.suspended = true
	dir.current.Store(nil)
}

// resume brings the directory up to date, given that the memtable is empty.
func (dir *directory) resume() {
	dir.refreshing.Lock()
	dir.suspended = false
	dir.refreshing.Unlock()
	dir.refresh()
}

// refresh brings the directory up to date, unless it is suspended.
func (dir *directory) refresh() {
	dir.refreshing.Lock()
	defer dir.refreshing.Unlock()
	switch {
	case !dir.d.pool.wantsDirectories():
		dir.clear()
	case !dir.suspended:
		dir.current.Store(dir.listRuns())
	}
}

// listRuns returns nil unless it can index every table.
func (dir *directory) listRuns() *tableRuns {
	levels, err := dir.d.db.SSTables()
	if err != nil {
		return nil
	}
	levels = append(level0Runs(levels[0]), levels[1:]...)
	var size int64
	for _, table := range slices.Concat(levels...) {
		size += int64(table.Size)
	}
	room := dir.d.pool.directoryShare(size)

	var runs tableRuns
	for _, tables := range slices.DeleteFunc(levels, func(tables []pebble.SSTableInfo) bool { return len(tables) == 0 }) {
		run := make([]runTable, len(tables))
		for i, table := range tables {
			path := filepath.Join(dir.d.liveDir(), tableName(table))
			run[i] = runTable{smallest: table.Smallest.UserKey, largest: table.Largest.UserKey, path: path, index: dir.open(path)}
			if run[i].index == nil {
				return nil
			}
			if room -= run[i].index.leastSize(); room < 0 {
				return nil
			}
		}
		runs = append(runs, run)
	}

	details := runs.plan(room)
	for _, run := range runs {
		for i, table := range run {
			if run[i].index = dir.adjust(table.path, details[table.path]); run[i].index == nil {
				return nil
			}
		}
	}
	return &runs
}

// level0Runs divides tables that may overlap, and are listed oldest first, into runs, the newest first.
func level0Runs(tables []pebble.SSTableInfo) (runs [][]pebble.SSTableInfo) {
	end := len(tables)
	for start := end - 1; start >= 0; start-- {
		if start == 0 || bytes.Compare(tables[start-1].Largest.UserKey, tables[start].Smallest.UserKey) >= 0 {
			runs, end = append(runs, tables[start:end]), start
		}
	}
	return runs
}

// plan spends room where it saves the most reads. A filter above the last run
// saves two in nearly every lookup, a list of data blocks saves one, and the last
// run's filter helps only with keys that do not exist.
func (runs tableRuns) plan(room int64) map[string]detail {
	details := map[string]detail{}
	grant := func(runs tableRuns, part detail) {
		for _, table := range slices.Concat(runs...) {
			size := table.index.dataSize
			if part.filter {
				size = int64(table.index.filterBlock.Length)
			}
			if room -= size; room >= 0 {
				had := details[table.path]
				details[table.path] = detail{filter: had.filter || part.filter, data: had.data || part.data}
			}
		}
	}
	last := max(0, len(runs)-1)
	grant(runs[:last], detail{filter: true})
	grant(runs, detail{data: true})
	grant(runs[last:], detail{filter: true})
	return details
}

// open returns nil if the table cannot be read.
func (dir *directory) open(path string) *tableIndex {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	if held, ok := dir.indexes[path]; ok {
		return held.tableIndex
	}
	table, err := dir.d.openTable(path)
	if err != nil {
		return nil
	}
	index, err := newTableIndex(table)
	if err != nil {
		_ = table.Close()
		return nil
	}
	dir.hold(path, index)
	return index
}

// adjust returns nil if the table has gone or cannot be read.
func (dir *directory) adjust(path string, want detail) *tableIndex {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	held, ok := dir.indexes[path]
	if !ok {
		return nil
	}
	index, err := held.with(want)
	if err != nil {
		return nil
	}
	if index != held.tableIndex {
		dir.release(held)
		dir.hold(path, index)
	}
	return index
}

func (dir *directory) hold(path string, index *tableIndex) {
	dir.d.pool.directoryBytes.Add(index.size())
	dir.indexes[path] = heldIndex{index, dir.d.pool.cache.Reserve(int(index.size()))}
}

func (dir *directory) release(held heldIndex) {
	held.unreserve()
	dir.d.pool.directoryBytes.Sub(held.size())
}

// remove closes a table, if it is open, and keeps it closed while it is deleted.
func (dir *directory) remove(path string, remove func(string) error) error {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	dir.drop(path)
	return remove(path)
}

func (dir *directory) clear() {
	dir.current.Store(nil)
	dir.mu.Lock()
	defer dir.mu.Unlock()
	for path := range dir.indexes {
		dir.drop(path)
	}
}

func (dir *directory) drop(path string) {
	if held, ok := dir.indexes[path]; ok {
		delete(dir.indexes, path)
		_ = held.file.Readable().Close() // Closing the block reader itself would race with reads.
		dir.release(held)
	}
}

// tableName returns the name of the file that holds a table.
func tableName(info pebble.SSTableInfo) string { return info.BackingSSTNum.String() + tableSuffix }
