package lsm

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

// openLarge opens a store as if others had already filled the cache that it shares.
func openLarge(t *testing.T, bases ...statebackend.BaseSource) *dt.Store {
	return openLargeWith(t, provider{}, bases...)
}

func openLargeWith(t *testing.T, provider provider, bases ...statebackend.BaseSource) *dt.Store {
	s := dt.Open(t, provider, config{Budget: statebackend.NewBudget(0), Bases: bases})
	inner(s).pool.tableBytes.Add(minCacheSize + 1)
	inner(s).directory.refresh()
	return s
}

// checkWithoutPebble reads some keys of each group, present or not, and requires that the directory answers.
func checkWithoutPebble(t *testing.T, s *dt.Store, keys int) {
	t.Helper()
	eventually(t, "no read reaches Pebble", func() bool {
		before := inner(s).db.Metrics().Filter
		for _, change := range dt.Deletes(all, 0, keys) {
			s.CheckGet(change.Key)
		}
		return inner(s).db.Metrics().Filter == before
	})
}

func TestTheDirectoryAgreesWithAMap(t *testing.T) {
	t.Run("whole", func(t *testing.T) { checkRandomWrites(t, openLarge(t)) })
	t.Run("in stripes", func(t *testing.T) { checkRandomWrites(t, openLargeWith(t, provider{keysPerStripe: 50})) })
}

func checkRandomWrites(t *testing.T, s *dt.Store) {
	const keys = 30
	random := rand.New(rand.NewPCG(3, 4))
	// One key is never touched again, and is read throughout while tables come and go.
	s.Write(dt.Puts(all, keys, keys+1, 1, 0)...)
	var background sync.WaitGroup
	stop := make(chan struct{})
	defer background.Wait()
	defer close(stop)
	background.Go(func() {
		reader := s.NewReader()
		defer reader.Close()
		for {
			select {
			case <-stop:
				return
			default:
				runtime.Gosched()
			}
			if value, _, err := reader.Get(dt.Key(8, keys)); len(value) != 1 || err != nil {
				t.Errorf("a concurrent read gave %x, %v", value, err)
				return
			}
		}
	})

	for step := range 40 {
		changes := dt.Puts(all, 0, keys, 1500, byte(step))
		keep := []float64{0.01, 0.3, 0.3, 0.9}[random.IntN(4)]
		changes = slices.DeleteFunc(changes, func(statebackend.Change) bool { return random.Float64() >= keep })
		for i := range changes {
			changes[i].Delete = random.IntN(8) == 0
			if step%2 == 0 {
				clear(changes[i].Value) // So that blocks are compressed.
			}
		}
		s.Write(changes...)
		for _, change := range changes {
			s.CheckGet(change.Key)
		}
		if step%4 == 0 {
			must(t, s.Capture().Close())
			for _, change := range dt.Deletes(all, 0, keys) {
				s.CheckGet(change.Key)
			}
		}
	}
}

func TestAViewAndTheDirectoryEachFindTheirOwnValue(t *testing.T) {
	s, old := openLarge(t), dt.Puts(all, 0, 50, 1500, 0)
	s.Write(old...)
	view, err := s.View()
	if err != nil {
		t.Fatal(err)
	}
	defer view.Close()
	reader := view.NewReader()
	defer reader.Close()
	s.Write(dt.Deletes(all, 0, 10)...)
	s.Write(dt.Puts(all, 10, 50, 1500, 1)...)
	must(t, inner(s).compactAll(t.Context())) // One table now has both values of a key.
	checkWithoutPebble(t, s, 50)
	for _, change := range old {
		if got, _, err := reader.Get(change.Key); err != nil || !slices.Equal(got, change.Value) {
			t.Fatalf("key %x has changed in the view (%v)", change.Key, err)
		}
	}
}

func TestTheDirectoryHidesKeysThatWereCutAway(t *testing.T) {
	whole := dt.Open(t, provider{}, config{})
	whole.Write(dt.Puts(all, 0, 100, 100, 0)...)
	whole.Write(dt.Puts(all, 0, 50, 100, 1)...)
	middle := ref.Range{Start: 5, End: 9}
	s := openLarge(t, whole.Base(middle))
	s.Model = whole.Model.Within(dt.SpanOf(middle))
	checkWithoutPebble(t, s, 110)
}

func TestTheDirectoryPrefersTheNewerOfTwoTablesThatTouch(t *testing.T) {
	s := openLarge(t)
	s.Write(dt.Puts(all, 0, 2000, 100, 0)...)
	s.Write(dt.Puts(ref.Range{End: 1}, 0, 1000, 100, 1)...)
	s.Write(dt.Puts(ref.Range{End: 1}, 999, 2000, 100, 2)...)
	checkWithoutPebble(t, s, 1001)
}

func TestTheDirectoryReadsALargeValueThatAnOlderBaseHasWhole(t *testing.T) {
	s := openLargeWith(t, provider{largestWhole: statebackend.MaxValueSize})
	s.Write(dt.Puts(ref.Range{End: 2}, 0, 1, 2*maxKeptValue, 0)...)
	checkWithoutPebble(t, s, 2)
}

func TestTheDirectoryLeavesDamageToBeNamed(t *testing.T) {
	s := openLarge(t)
	s.Write(dt.Puts(all, 0, 100, 100, 0)...)
	checkWithoutPebble(t, s, 100)
	tables, err := filepath.Glob(filepath.Join(inner(s).liveDir(), "*"+tableSuffix))
	must(t, err)
	content, err := os.ReadFile(tables[0])
	must(t, err)
	content[len(content)/2] ^= 1
	must(t, os.WriteFile(tables[0], content, 0o600))
	for key := range s.Model {
		_, _, _ = s.Reader.Get([]byte(key))
	}
	checkBroken(t, s, isDamageTo(filepath.Base(tables[0])))
}

func TestTheDirectoryGivesItsMemoryBack(t *testing.T) {
	s := openLarge(t)
	pool := inner(s).pool
	s.Write(dt.Puts(all, 0, 100, 100, 0)...)
	one := pool.directoryBytes.Load()
	for seed := range byte(compactDepth) {
		s.Write(dt.Puts(all, 0, 100, 100, seed)...)
	}
	eventually(t, "only the compacted table is held", func() bool {
		held := pool.directoryBytes.Load()
		return held > 0 && held < 2*one
	})
	checkWithoutPebble(t, s, 100)

	pool.tables.Add(maxOpenTables) // Too many to keep open.
	s.Write(dt.Puts(all, 0, 100, 100, 9)...)
	if held := pool.directoryBytes.Load(); held != 0 {
		t.Errorf("%d bytes are still held", held)
	}
	s.Check()
}

// openTwoRuns opens a store of two overlapping tables, each with several index blocks.
func openTwoRuns(t *testing.T) (s *dt.Store, setShare func(fraction float64) (bytes int64)) {
	s = dt.Open(t, provider{}, config{Budget: statebackend.NewBudget(0)})
	s.Write(dt.Puts(all, 0, 2000, 100, 0)...)
	upper := dt.Puts(all, 0, 600, 100, 1) // too few to be worth a compaction
	for i := 0; i < len(upper); i += 50 {
		upper[i].Delete = true
	}
	s.Write(upper...)
	d := inner(s)
	eventually(t, "the tables are counted", func() bool { return d.pool.tables.Load() == 2 })
	own := d.pool.tableBytes.Load()
	return s, func(fraction float64) int64 {
		d.pool.tableBytes.Store(int64(float64(minCacheSize/4*3) / fraction))
		d.directory.refresh()
		return int64(fraction * float64(own))
	}
}

func TestTheDirectoryHoldsWhatFitsItsShare(t *testing.T) {
	s, setShare := openTwoRuns(t)
	d, both := inner(s), detail{filter: true, data: true}
	for _, test := range []struct {
		share        float64 // of the size of the tables
		upper, lower detail
	}{
		{0.05, both, both},
		{0.001, detail{}, detail{}},
		{0.003, detail{filter: true}, detail{}},
		{0.017, both, detail{data: true}},
		{0.05, both, both},
	} {
		if share, held := setShare(test.share), d.pool.directoryBytes.Load(); held > share {
			t.Errorf("%d bytes are held, on a share of %d", held, share)
		}
		runs := *d.directory.current.Load()
		for i, want := range []detail{test.upper, test.lower} {
			if x := runs[i][0].index; (detail{filter: x.filter != nil, data: x.data != nil}) != want {
				t.Errorf("on a share of %v, run %d has a filter: %t, and data: %t; want %+v", test.share, i, x.filter != nil, x.data != nil, want)
			}
		}
		checkWithoutPebble(t, s, 2010)
	}

	setShare(1e-6) // not even the top of each index
	if d.directory.current.Load() != nil {
		t.Error("the directory answers beyond its share")
	}
	s.Check()
}

func TestTheDirectoryLeavesADamagedIndexToBeNamed(t *testing.T) {
	s, setShare := openTwoRuns(t)
	setShare(0.001)
	table := (*inner(s).directory.current.Load())[1][0]
	content, err := os.ReadFile(table.path)
	must(t, err)
	content[table.index.top.blocks[1].offset+100] ^= 1
	must(t, os.WriteFile(table.path, content, 0o600))
	for key, want := range s.Model {
		if value, _, err := s.Reader.Get([]byte(key)); err == nil && !bytes.Equal(value, want) {
			t.Fatalf("key %x has value %x, want %x", key, value, want)
		}
	}
	checkBroken(t, s, isDamageTo(filepath.Base(table.path)))
}
