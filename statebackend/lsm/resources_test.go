package lsm

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestSpaceLevelsOffUnderEverNewKeys(t *testing.T) {
	// 16 keys go through the memtable, and 4,800 are ingested.
	for _, test := range []struct{ keys, valueSize, rounds int }{{1, 2000, 200}, {300, 100, 12}} {
		s := dt.Open(t, provider{}, config{})
		for round := range test.rounds {
			s.Write(dt.Puts(all, (round+1)*test.keys, (round+2)*test.keys, test.valueSize, byte(round))...)
			s.Write(dt.Deletes(all, round*test.keys, (round+1)*test.keys)...)
		}
		limit := int64(3*all.Len()*test.keys*test.valueSize) + 512<<10
		eventually(t, "the disk and the base are small", func() bool { return baseBytes(s.Base(all)) < limit && tableBytes(s) < limit })
		s.Check()
	}
}

func TestASmallStateIsNotStoredSeveralTimesOver(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Puts(all, 0, 300, 100, 0)...)
	once := tableBytes(s)
	for seed := range byte(compactDepth - 2) { // too few for Pebble to compact
		s.Write(dt.Puts(all, 0, 300, 100, 1+seed)...)
	}
	eventually(t, "the overwritten values are gone", func() bool { return tableBytes(s) < once*3/2 })
	s.Check()
}

func TestTheSampleFindsDeadValuesBeyondTheFirstGroups(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Puts(all, 0, 100, 4000, 0)...)
	view, err := s.View() // keeps the first values, whatever is compacted
	must(t, err)
	defer view.Close()
	for _, want := range []bool{false, true} {
		if dead, err := inner(s).sampleIsDead(t.Context()); dead != want || err != nil {
			t.Errorf("the sample is dead: %v, %v; want %v", dead, err, want)
		}
		s.Write(dt.Puts(high, 0, 100, 4000, 1)...)
	}
}

func TestAStateThatOnlyGrowsIsNotRewrittenForSpace(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	d := inner(s)
	s.Write(dt.Puts(all, 0, 300, 100, 0)...)
	s.Write(dt.Puts(all, 300, 600, 100, 0)...)
	eventually(t, "it has been looked at", func() bool { return d.db.Metrics().Compact.Count > 0 || d.liveBytes.Load() > 0 })
	if count := d.db.Metrics().Compact.Count; count > 0 {
		t.Errorf("%d compactions ran", count)
	}
}

func TestARestoreCompactsOnlyWhenItMust(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	replay := func(batches int) {
		for range batches {
			batch := dt.Batch(dt.Puts(all, 0, 300, 100, 0)...)
			batch.Restoring = true
			must(t, s.Apply(batch))
		}
	}
	replay(restoreStallDepth - 1)
	if c := inner(s).db.Metrics().Compact; c.Count+c.NumInProgress > 0 {
		t.Errorf("%d compactions ran and %d run during a restore", c.Count, c.NumInProgress)
	}
	replay(restoreStallDepth) // would wait for ever if level 0 were never compacted
}

func TestSpaceComesBackAfterAMassDeletion(t *testing.T) {
	for name, test := range map[string]struct{ keys, valueSize int }{
		"deletes in the memtable": {10, 32 << 10},
		"ingested deletes":        {400, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			s := dt.Open(t, provider{}, config{})
			s.Write(dt.Puts(all, 0, test.keys, test.valueSize, 0)...)
			s.Check() // The reader now pins these tables, and stays idle.
			full := tableBytes(s)
			if reported := s.Stats().DiskBytes; reported < full {
				t.Errorf("DiskBytes is %d with %d bytes of tables", reported, full)
			}
			s.Write(dt.Deletes(all, 1, test.keys)...)
			s.CheckGet(dt.Key(0, 0))
			eventually(t, "the tables have shrunk", func() bool { return tableBytes(s) < full/5 })
			if size := baseBytes(s.Base(all)); size > full/5 {
				t.Errorf("the base has %d bytes, of %d before", size, full)
			}
			s.Check()
		})
	}
}

func TestScanStepsIncludeTombstones(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Deletes(all, 0, 10)...)
	s.CheckSpan(dt.SpanOf(ref.Range{Start: 3, End: 4}))
	if steps := s.Stats().ScanSteps; steps != 10 {
		t.Errorf("%d steps over 10 tombstones", steps)
	}
}

func TestApplyWaitsForCompactionUntilClose(t *testing.T) {
	s := dt.Open(t, provider{}, config{Budget: statebackend.NewBudget(0)})
	must(t, inner(s).pool.compactions.Acquire(t.Context(), int64(maxCompactions(minCacheSize))))
	changes, result := dt.Puts(all, 0, 10, 1000, 0), make(chan error)
	for range stallDepth + 1 { // The first goes to the lowest level.
		s.Write(changes...)
	}
	inner(s).compacted.Raise()
	go func() { result <- s.Apply(dt.Batch(changes...)) }()
	eventually(t, "Apply waits", func() bool { return len(inner(s).compacted) == 0 })
	must(t, s.Close())
	if err := <-result; !errors.Is(err, statebackend.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}

// compactionGate holds every compaction at its first output, until open is closed.
type compactionGate struct {
	vfs.FS
	held atomic.Int64
	open chan struct{}
}

func (g *compactionGate) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionCategory {
		g.held.Inc()
		<-g.open
	}
	return g.FS.Create(name, category)
}

func TestStoresTakeTurnsToCompact(t *testing.T) {
	budget, gate := statebackend.NewBudget(0), &compactionGate{FS: vfs.Default, open: make(chan struct{})}
	open := sync.OnceFunc(func() { close(gate.open) })
	defer open()
	stores := make([]*dt.Store, 6)
	for i := range stores {
		stores[i] = dt.Open(t, provider{FS: gate}, config{Budget: budget})
		for seed := range byte(compactDepth + 1) {
			stores[i].Write(dt.Puts(all, 0, 10, 1000, seed)...)
		}
	}
	slots := int64(maxCompactions(minCacheSize))
	eventually(t, "every store compacts or waits for its turn", func() bool {
		return gate.held.Load() >= slots && !slices.ContainsFunc(stores, func(s *dt.Store) bool {
			scheduler := inner(s).scheduler
			scheduler.mu.Lock()
			defer scheduler.mu.Unlock()
			return scheduler.running == 0 && !scheduler.granting
		})
	})
	if held := gate.held.Load(); held != slots {
		t.Errorf("%d compactions run at once, with %d slots", held, slots)
	}
	open()
	for _, s := range stores {
		eventually(t, "level 0 is shallow", func() bool { return inner(s).db.Metrics().Levels[0].Sublevels < compactDepth })
		s.Check()
	}
}

func TestStoresShareOneBudget(t *testing.T) {
	const count = 128
	budget, goroutines := statebackend.NewBudget(64<<20), runtime.NumGoroutine()
	var stores []*dt.Store
	for range count {
		stores = append(stores, dt.Open(t, provider{}, config{Budget: budget}))
	}
	if added := runtime.NumGoroutine() - goroutines; added > 4*count {
		t.Errorf("%d idle stores run %d goroutines", count, added)
	}
	for _, s := range stores[:8] {
		s.Write(dt.Puts(all, 0, 50, 4000, 0)...)
		s.Check()
	}
	blocks, memtables := inner(stores[0]).pool.cache.Size(), int64(0)
	for _, s := range stores {
		m := inner(s).db.Metrics().MemTable
		memtables += int64(m.Size + m.ZombieSize)
	}
	if limit := budget.Delegates(); blocks < limit/8 || blocks+memtables > limit {
		t.Errorf("%d bytes of blocks and %d of memtables, within a budget of %d", blocks, memtables, limit)
	}
	for _, s := range stores {
		if statebackend.Shared[poolSlot](budget).pool != inner(s).pool {
			t.Fatal("an open store is not in its budget's pool")
		}
		must(t, s.Close())
	}
	if statebackend.Shared[poolSlot](budget).pool != nil {
		t.Error("the pool outlives its last store")
	}
}

func TestTheCacheTakesItsMemoryBackAsTheTablesGrow(t *testing.T) {
	budget := statebackend.NewBudget(256 << 20)
	plain, shrunk := budget.Changelog(), false
	p, _ := joinPool(budget)
	defer budget.Watch(func() { shrunk = true })()
	if lent := budget.Changelog() - plain; lent < budget.Delegates()/3 || lent > budget.Delegates() {
		t.Errorf("an empty cache lends %d of %d bytes", lent, budget.Delegates())
	}
	p.bottomKeys.Add(1_000_000)
	p.directoryBytes.Add(2 << 20)
	if p.growCache(); shrunk {
		t.Error("the cache grew for filters and indexes that fit it twice")
	}
	p.bottomKeys.Add(9_000_000)
	if p.growCache(); budget.Changelog() != plain || !shrunk {
		t.Errorf("beside large tables the changelog has %d bytes, not %d; told: %v", budget.Changelog(), plain, shrunk)
	}
	p.leave()
}

func TestFiltersAreUsedOnlyWhileTheyFitTheCache(t *testing.T) {
	for name, test := range map[string]struct {
		upperKeys, bottomKeys int64 // of the pool's other members
		filtersAsked          int64
	}{
		"all fit":        {0, 0, 2},
		"the upper ones": {0, 1e9, 1},
		"none":           {1e9, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := dt.Open(t, provider{}, config{Budget: statebackend.NewBudget(0)})
			d := inner(s)
			d.pool.upperKeys.Add(test.upperKeys)
			d.pool.bottomKeys.Add(test.bottomKeys)
			s.Write(dt.Puts(all, 0, 200, 100, 0)...)
			s.Write(dt.Puts(all, 0, 50, 100, 1)...) // too few to be worth a compaction
			eventually(t, "the keys are counted", func() bool {
				return d.pool.upperKeys.Load() == test.upperKeys+800 && d.pool.bottomKeys.Load() == test.bottomKeys+3200
			})
			s.CheckGet(dt.Key(3, 1000))
			if filter := d.db.Metrics().Filter; filter.Hits+filter.Misses != test.filtersAsked {
				t.Errorf("asked filters %+v, want %d in all", filter, test.filtersAsked)
			}
			s.Write(dt.Deletes(all, 7, 8)...)
			s.CheckGet(dt.Key(3, 7))
			s.Check()
		})
	}
}

func TestCompressionCanBeTurnedOff(t *testing.T) {
	changes := dt.Puts(all, 0, 100, 100, 0)
	for _, change := range changes {
		clear(change.Value)
	}
	size := func(p provider) int64 {
		s := dt.Open(t, p, config{})
		s.Write(changes...)
		return tableBytes(s)
	}
	if on, off := size(provider{}), size(provider{Uncompressed: true}); on*3 > off {
		t.Errorf("%d bytes with compression, %d without", on, off)
	}
}
