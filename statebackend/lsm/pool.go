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
	// Blocks that come and go take so many times their size, from malloc or from the collector.
	cacheCost = 4
	// maxOpenTables limits the file descriptors that one pool holds for tables: for Pebble, and again for directories.
	maxOpenTables = 2048
)

// pool is what the delegates of one budget share.
type pool struct {
	slot   *poolSlot
	budget *statebackend.Budget
	// size is the memory for the cache, which the members scale their tables to.
	size int64
	// cache holds blocks. Pebble charges memtables to it too.
	cache *pebble.Cache
	files *pebble.FileCache
	// compactions limits how many run at once, and with that their buffers.
	compactions *semaphore.Weighted
	// upperKeys and bottomKeys count the entries above and in the members' lowest level.
	upperKeys, bottomKeys atomic.Int64
	// tables and tableBytes count the members' tables, and directoryBytes what their directories hold.
	tables, tableBytes, directoryBytes atomic.Int64

	// The slot guards the rest. spared is the part of the cache whose memory the changelogs have, until unreserve.
	members   int
	spared    int64
	unreserve func()
}

// poolSlot is where a budget keeps its pool, while that has members.
type poolSlot struct {
	sync.Mutex
	pool *pool
}

// joinPool returns the budget's pool, and its number of members with the caller.
// Without a budget, the caller gets a small pool of its own.
func joinPool(budget *statebackend.Budget) (p *pool, members int) {
	if budget == nil {
		budget = statebackend.NewBudget(0)
	}
	slot := statebackend.Shared[poolSlot](budget)
	slot.Lock()
	defer slot.Unlock()
	if slot.pool == nil {
		// The last eighth is for the buffers of table writers and compactions.
		size := max(minCacheSize, budget.Delegates()/8*7)
		slot.pool = &pool{
			slot:        slot,
			budget:      budget,
			unreserve:   func() {},
			size:        size,
			cache:       pebble.NewCache(max(minCacheSize, (size+cacheCost-1)/cacheCost)),
			files:       pebble.NewFileCache(min(runtime.GOMAXPROCS(0), 8), maxOpenTables),
			compactions: semaphore.NewWeighted(int64(maxCompactions(size))),
		}
		slot.pool.spare(slot.pool.unneeded())
	}
	slot.pool.members++
	return slot.pool, slot.pool.members
}

// maxCompactions leaves half of the cores to the application, and allows for each compaction's buffers.
func maxCompactions(cacheSize int64) int {
	return max(2, min(runtime.GOMAXPROCS(0)/2, int(cacheSize>>24)))
}

// leave frees the pool with its last member.
func (p *pool) leave() {
	p.slot.Lock()
	defer p.slot.Unlock()
	if p.members--; p.members == 0 {
		p.slot.pool = nil
		p.spare(0)
		p.files.Unref()
		p.cache.Unref()
	}
}

// unneeded returns the part of the cache that is left by twice the filters and indexes, and a
// quarter for the memtables. The changelogs cache the values, and make better use of its memory.
func (p *pool) unneeded() int64 {
	const bytesPerIndexByte = 64
	keys := p.upperKeys.Load() + p.bottomKeys.Load()
	// The directories hold both, and show if tables compress so well that they have more.
	lookups := max(p.tableBytes.Load()/bytesPerIndexByte+keys*filterBitsPerKey/8, p.directoryBytes.Load())
	needed := max(minCacheSize, p.cache.MaxSize()/4+2*lookups)
	return max(0, p.cache.MaxSize()-needed)
}

// growCache follows the tables. It never shrinks the cache, since freed blocks seldom leave the process.
func (p *pool) growCache() {
	p.slot.Lock()
	defer p.slot.Unlock()
	if bytes := p.unneeded(); bytes < p.spared {
		p.spare(bytes)
	}
}

// spare needs the slot's lock.
func (p *pool) spare(bytes int64) {
	p.unreserve()
	p.spared, p.unreserve = bytes, p.cache.Reserve(int(bytes))
	p.budget.Spare(bytes * cacheCost)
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
