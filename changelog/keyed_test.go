package changelog_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
)

func (f *fixture) fillRow(row []byte, first, end int) {
	for n := first; n < end; n++ {
		f.put(memberOf(row, n), "value")
	}
}

func (f *fixture) page(row []byte, span statebackend.Span, limit int) (members []pair) {
	must(f.t, f.ScanRow(row, span, collect(&members, limit)))
	return members
}

// take removes up to limit members from one end of a row, and returns how many.
func (f *fixture) take(row []byte, reverse bool, limit int) int {
	members := f.page(row, statebackend.Span{Reverse: reverse}, limit)
	for _, member := range members {
		must(f.t, f.Delete(append(bytes.Clone(row), member.key...)))
	}
	return len(members)
}

// evict pushes all that is clean out of a tiny table, and feeds the delegate nothing.
func (f *fixture) evict() {
	for range 4 {
		for n := range 500 {
			f.expect(keyOf(others, n), "filler")
		}
	}
}

// steps returns how many entries the scans in work pass.
func (f *fixture) steps(work func()) int {
	before := f.stats().ScanSteps
	work()
	return int(f.stats().ScanSteps - before)
}

func TestDeletedKeyIsAbsentAtEveryStage(t *testing.T) {
	for _, key := range [][]byte{keyOf(values, 1), memberOf(keyOf(rows, 1), 1), memberOf(keyOf(queues, 1), 1)} {
		f := setup{budget: tinyBudget}.open(t)
		for n := range 500 {
			f.put(keyOf(others, n), "filler")
		}
		f.put(key, "old")
		f = f.cold()
		f.expect(key, "old")
		must(t, f.Delete(key))
		f.expect(key, missing)
		sealed := f.checkpoint()
		f.evict()
		f.expect(key, missing)
		f.reopen(sealed).expect(key, missing)

		f.put(key, "brief")
		must(t, f.Delete(key))
		f.evict()
		f.expect(key, missing)
		f.cold().expect(key, missing)
	}
}

func TestFillingAndClearingCostsTheSameEveryTime(t *testing.T) {
	const cycles, size = 5000, 5
	spy := &spyDelegate{}
	f := setup{provider: lsm.New(), adjust: spy.install}.open(t).cold()
	row := keyOf(rows, 1)
	steps := f.steps(func() {
		for cycle := range cycles {
			if f.fillRow(row, cycle*size, (cycle+1)*size); cycle%10 == 0 {
				f.cut() // so that the deletes cannot cancel the puts
			}
			if n := f.take(row, false, 0); n != size {
				t.Fatalf("cycle %d found %d members", cycle, n)
			}
		}
	})
	if steps > cycles*50 || spy.reads.Load() != 1 {
		t.Errorf("%d steps for each cycle, and %d reads of the delegate", steps/cycles, spy.reads.Load())
	}
}

func TestEmptyRowIgnoresItsNeighboursTombstones(t *testing.T) {
	f := setup{provider: lsm.New()}.open(t)
	empty, neighbour := keyOf(rows, 0), keyOf(rows, allGroups.End)
	f.fillRow(neighbour, 0, 10_000)
	f = f.cold()
	f.take(neighbour, false, 0)
	f.cut()
	f.base()
	if steps := f.steps(func() { f.page(empty, statebackend.Span{}, 0) }); steps > 2 {
		t.Errorf("%d steps", steps)
	}
}

func TestLongRowCostsNoMoreForEachMember(t *testing.T) {
	const size, pageSize = 10_000, 10
	row := keyOf(queues, 1)
	pageThrough := func(f *fixture) (seen int) {
		for from := []byte(nil); ; {
			members := f.page(row, statebackend.Span{Lower: from}, pageSize)
			if seen += len(members); len(members) < pageSize {
				return seen
			}
			from = append([]byte(members[pageSize-1].key), 0)
		}
	}
	drain := func(reverse bool) func(*fixture) int {
		return func(f *fixture) (seen int) {
			for n := 1; n > 0; seen += n {
				n = f.take(row, reverse, pageSize)
			}
			return seen
		}
	}
	for name, test := range map[string]struct {
		budget int64
		cold   bool
		work   func(*fixture) int
	}{
		"paging in memory":       {largeBudget, false, pageThrough},
		"paging beyond memory":   {128 << 10, true, pageThrough},
		"draining in memory":     {largeBudget, false, drain(false)},
		"draining backwards":     {largeBudget, false, drain(true)},
		"draining beyond memory": {128 << 10, true, drain(false)},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup{provider: lsm.New(), budget: test.budget}.open(t)
			if f.fillRow(row, 0, size); test.cold {
				f = f.cold()
			}
			var seen int
			if steps := f.steps(func() { seen = test.work(f) }); seen != size || steps > 8*size {
				t.Errorf("%d steps for %d members", steps, seen)
			}
		})
	}
}

// The delegate has the members that are taken, and is given their tombstones as it goes on.
func TestTakingFromAnywhereInARestoredRowHasAFlatCost(t *testing.T) {
	const size = 6000
	row := keyOf(rows, 1)
	for name, span := range map[string]statebackend.Span{
		"the start":           {},
		"the end":             {Reverse: true},
		"behind an old entry": {Lower: number(1)},
		"before a late entry": {Upper: number(size - 1), Reverse: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup{provider: lsm.New(), budget: 128 << 10}.open(t)
			f.fillRow(row, 0, size)
			f = f.cold()
			steps := f.steps(func() {
				for range size - 1 {
					must(t, f.Delete(append(bytes.Clone(row), f.page(row, span, 1)[0].key...)))
				}
			})
			if left := f.page(row, statebackend.Span{}, 0); len(left) != 1 || steps > 8*size {
				t.Errorf("%d steps left %d of %d members", steps, len(left), size)
			}
		})
	}
}

func TestNewKeysStopReadingARestoredDelegate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const old, probes = 1000, 20_000
		f, spy := setup{}.open(t), &spyDelegate{}
		for n := range old {
			f.put(keyOf(values, n), "old")
		}
		f.adjust = spy.install
		f = f.cold()
		for n := range probes {
			if f.expect(keyOf(values, old+n), missing); n%100 == 0 {
				synctest.Wait()
			}
		}
		if reads := spy.reads.Load(); reads > probes/2 {
			t.Errorf("%d reads for %d new keys", reads, probes)
		}
		for n := range old {
			f.expect(keyOf(values, n), "old")
		}
	})
}

func TestShortLivedStateNeverReachesTheDelegate(t *testing.T) {
	spy := &spyDelegate{applying: make(chan error)}
	defer close(spy.applying)
	f := setup{budget: 1 << 20, adjust: spy.install}.open(t)
	for cycle := range 200 {
		row := keyOf(rows, cycle)
		f.fillRow(row, 0, 500)
		f.checkpoint()
		_, err := f.ClearRow(row)
		must(t, err)
	}
	if stats := f.stats(); stats.LogBytes < 2*f.budget || stats.MemoryBytes > f.budget/8 {
		t.Errorf("%+v", stats)
	}
}

func TestWalkResumesCheaply(t *testing.T) {
	const keys = 4000
	f := setup{}.open(t)
	for n := range keys {
		if f.put(keyOf(values, n), "value"); n == keys/2 {
			f = f.cold()
		}
	}
	var seen []pair
	steps := f.steps(func() {
		for cursor, done := f.Walk(values), false; !done; {
			var err error
			done, err = cursor.Next(collect(&seen, len(seen)+2))
			must(t, err)
		}
	})
	if len(seen) != keys || steps > 3*keys {
		t.Errorf("%d steps for %d keys", steps, len(seen))
	}
}

func TestReadFaultIsAnErrorAndBreaksTheStore(t *testing.T) {
	row := keyOf(rows, 0)
	for name, read := range map[string]func(*fixture) error{
		"get":      func(f *fixture) error { _, _, err := f.Get(keyOf(values, 1)); return err },
		"prefetch": func(f *fixture) error { return f.Prefetch([][]byte{keyOf(values, 1)}) },
		"scan":     func(f *fixture) error { return f.ScanRow(row, statebackend.Span{}, everything) },
		"walk":     func(f *fixture) error { _, err := f.Walk(rows).Next(everything); return err },
	} {
		t.Run(name, func(t *testing.T) {
			f, spy := setup{}.open(t), &spyDelegate{readErr: io.ErrNoProgress}
			f.fillRow(row, 0, 3)
			f.adjust = spy.install
			f = f.cold()
			wantError(t, read(f), io.ErrNoProgress, statebackend.ErrBroken)
			_, err := f.Cut()
			wantError(t, err, io.ErrNoProgress, statebackend.ErrBroken)
		})
	}
}

func TestFailedApplyBreaksTheStore(t *testing.T) {
	spy := &spyDelegate{applying: make(chan error, 1)}
	spy.applying <- io.ErrShortWrite
	f := setup{adjust: spy.install}.open(t)
	f.put(keyOf(values, 1), "one")
	f.cut()
	_, err := f.capture().Wait(t.Context())
	for _, err := range []error{err, f.Err(), f.Put(keyOf(values, 2), nil)} {
		wantError(t, err, io.ErrShortWrite, statebackend.ErrBroken)
	}
}

func TestInvalidInputIsRefusedAndBreaksNothing(t *testing.T) {
	f := setup{}.open(t)
	key := keyOf(values, 1)
	wantError(t, f.Put(key, make([]byte, statebackend.MaxValueSize+1)), statebackend.ErrTooLarge)
	wantError(t, f.Delete(append(keyOf(rows, 1), make([]byte, statebackend.MaxKeySize)...)), statebackend.ErrTooLarge)
	wantError(t, f.Put(statebackend.AppendKey(nil, allGroups.End, values, nil, nil), nil), statebackend.ErrWrongTask)
	for _, err := range []error{
		f.Put(nil, nil), f.Put(key[:len(key)-1], nil), f.Put(append(key, 0), nil), f.Prefetch([][]byte{key[:3]}),
		f.ScanRow(key, statebackend.Span{}, everything), f.ScanRow(memberOf(keyOf(rows, 1), 1), statebackend.Span{}, everything),
	} {
		if err == nil {
			t.Error("a malformed key was accepted")
		}
	}
	if f.stats().LogSegments != 0 {
		t.Error("a refused write was logged")
	}
}

func TestHitsAllocateNothing(t *testing.T) {
	f := setup{}.open(t)
	key, row, value := keyOf(values, 1), keyOf(rows, 1), number(1)
	member := memberOf(row, 1)
	f.put(key, "12345678")
	f.fillRow(row, 0, 10)
	f = f.cold()
	hits := func() {
		for range 2000 { // enough to include upkeep
			_, _, err := f.Get(key)
			must(t, err)
			must(t, f.Put(key, value))
			must(t, f.Put(member, value))
			must(t, f.ScanRow(row, statebackend.Span{}, everything))
		}
	}
	// The count is the whole process's, and the background may not have come to rest.
	allocs := testing.AllocsPerRun(5, hits)
	for try := 0; try < 50 && allocs > 0; try++ {
		allocs = testing.AllocsPerRun(5, hits)
	}
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestPrefetchTurnsMissesIntoHits(t *testing.T) {
	f, spy := setup{}.open(t), &spyDelegate{}
	keys := [][]byte{keyOf(rows, 1), keyOf(others, 1)}
	f.fillRow(keys[0], 0, 10)
	for n := range 100 {
		keys = append(keys, keyOf(values, n))
		f.put(keyOf(values, n), "value")
	}
	f.adjust = spy.install
	f = f.cold()
	must(t, f.Prefetch(keys))
	spy.reads.Store(0)
	f.expect(keys[1], missing)
	for _, key := range keys[2:] {
		f.expect(key, "value")
	}
	if members := f.page(keys[0], statebackend.Span{}, 0); len(members) != 10 || spy.reads.Load() != 0 {
		t.Errorf("%d members, and %d reads of the delegate", len(members), spy.reads.Load())
	}
}

func TestLentValueCanBeWrittenBack(t *testing.T) {
	f, row := setup{}.open(t), keyOf(rows, 1)
	want := strings.Repeat("abc", 5)
	f.put(memberOf(row, 100), want)
	for n := 99; n >= 0; n-- {
		lent, _, err := f.Get(memberOf(row, n+1))
		must(t, err)
		must(t, f.Put(memberOf(row, n), lent))
	}
	f.expect(memberOf(row, 0), want)
}

func TestWorksWithoutALog(t *testing.T) {
	f := setup{budget: tinyBudget, adjust: func(c *changelog.Config) { c.Objects = nil }}.open(t)
	f.fillRow(keyOf(rows, 1), 0, 5000)
	if _, err := f.Cut(); err == nil || f.bucket.names != 0 || len(f.page(keyOf(rows, 1), statebackend.Span{}, 0)) != 5000 {
		t.Errorf("Cut gave %v, after %d uploads", err, f.bucket.names)
	}
}
