package lsm

import (
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/statebackend"
)

const (
	// minCacheSize is what a pool takes however small its budget.
	minCacheSize = 8 << 20
	// maxOpenTables limits the file descriptors that one pool holds for tables: for Pebble, and again for directories.
	maxOpenTables = 2048
)

// pool is what the delegates of one budget share.
type pool struct {
	budget *statebackend.Budget
	// cache holds blocks. Pebble charges memtables to it too.
	cache *pebble.Cache
	files *pebble.FileCache
	// compactions limits how many run at once, and with that their buffers.
	compactions *semaphore.Weighted
	// upperKeys and bottomKeys count the entries above and in the members' lowest level.
	upperKeys, bottomKeys atomic.Int64
	// tables and tableBytes count the members' tables, and directoryBytes what their directories hold.
	tables, tableBytes, directoryBytes atomic.Int64

	members int // guarded by pools
}

var pools = struct {
	sync.Mutex
	byBudget map[*statebackend.Budget]*pool
}{byBudget: map[*statebackend.Budget]*pool{}}

// joinPool returns the budget's pool, and its number of members with the caller.
func joinPool(budget *statebackend.Budget) (p *pool, members int) {
	pools.Lock()
	defer pools.Unlock()
	p = pools.byBudget[budget]
	if p == nil {
		size := int64(minCacheSize)
		if budget != nil {
			// The last eighth is for the buffers of table writers and compactions.
			size = max(size, budget.Delegates()/8*7)
		}
		p = &pool{
			budget:      budget,
			cache:       pebble.NewCache(size),
			files:       pebble.NewFileCache(min(runtime.GOMAXPROCS(0), 8), maxOpenTables),
			compactions: semaphore.NewWeighted(int64(maxCompactions(size))),
		}
		pools.byBudget[budget] = p
	}
	p.members++
	return p, p.members
}

// maxCompactions leaves half of the cores to the application, and allows for each compaction's buffers.
func maxCompactions(cacheSize int64) int {
	return max(2, min(runtime.GOMAXPROCS(0)/2, int(cacheSize>>24)))
}

// leave frees the pool with its last member.
func (p *pool) leave() {
	pools.Lock()
	defer pools.Unlock()
	if p.members--; p.members == 0 {
		delete(pools.byBudget, p.budget)
		p.files.Unref()
		p.cache.Unref()
	}
}

// directoryShare is the memory for the directory of a member whose tables have the given size.
// Together they may take three quarters of the cache. The rest is for scans and memtables.
func (p *pool) directoryShare(size int64) int64 {
	return int64(float64(p.cache.MaxSize()/4*3) * float64(size) / float64(max(1, size, p.tableBytes.Load())))
}

// wantsDirectories reports whether the tables are too large for the cache, and few enough to be kept open.
func (p *pool) wantsDirectories() bool {
	return p.tableBytes.Load() > p.cache.MaxSize() && p.tables.Load() <= maxOpenTables
}

// filtersThatFit says which Bloom filters can stay in the cache beside the
// indexes. One that cannot is worse than none: a table's filter is read whole,
// and is many times the size of the block that it might save.
func (p *pool) filtersThatFit() (upper, bottom bool) {
	room := (p.cache.MaxSize() - p.directoryBytes.Load()) * 2 / 3 * 8 / filterBitsPerKey
	upperKeys := p.upperKeys.Load()
	return upperKeys <= room, upperKeys+p.bottomKeys.Load() <= room
}
