package changelog_test

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/statebackend"
)

func (f *fixture) writeUntilError(limit int) error {
	for n := range limit {
		if err := f.Put(keyOf(values, n), number(n)); err != nil {
			return err
		}
	}
	return nil
}

func TestWriteGivesUpWhenStorageStaysDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup{budget: 256 << 10, adjust: func(c *changelog.Config) { c.WriteTimeout = 7 * time.Second }}.open(t)
		f.bucket.faults.Fail(faultstore.Create, "")
		wantError(t, f.writeUntilError(100_000), changelog.ErrBackPressure, statebackend.ErrBroken, faultstore.ErrInjected)
		if stats := f.Stats(); stats.StallTime.Truncate(time.Second) != 7*time.Second || stats.MemoryBytes > f.budget {
			t.Errorf("%+v", stats)
		}
		_, err := f.Cut()
		wantError(t, err, statebackend.ErrBroken)
	})
}

func TestWriteWaitsForASlowDelegate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spyDelegate{applying: make(chan error)}
		f := setup{budget: 256 << 10, adjust: spy.install}.open(t)
		time.AfterFunc(time.Second, func() { close(spy.applying) })
		must(t, f.writeUntilError(20_000))
		if stats := f.stats(); stats.Stalls == 0 || stats.StallTime != time.Second {
			t.Errorf("%+v", stats)
		}
	})
}

func TestWritesThatOutrunTheDelegateWaitOftenAndBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spyDelegate{applyTime: time.Second}
		f := setup{budget: 64 << 20, adjust: spy.install}.open(t)
		var longest time.Duration
		value := make([]byte, 4<<10)
		for n := range 15_000 {
			time.Sleep(200 * time.Microsecond) // 20 MB a second
			start := time.Now()
			must(t, f.Put(keyOf(values, n%12_000), value))
			longest = max(longest, time.Since(start))
		}
		if waited := f.stats().StallTime; waited < spy.applyTime || longest > spy.applyTime/10 {
			t.Errorf("writes waited %v in all, and one of them %v", waited, longest)
		}
		time.Sleep(time.Minute) // the bubble must not end with the delegate asleep
	})
}

func TestRowsThatAreMostlySpareRoomAreFed(t *testing.T) {
	for _, singles := range []int{25, 30, 35, 40} {
		f := setup{budget: 16 << 20}.open(t)
		value := make([]byte, 800)
		for n := range 8000 {
			row := keyOf(rows, n)
			must(t, f.Put(memberOf(row, 0), value))
			if n*37%100 >= singles {
				must(t, f.Put(memberOf(row, 1), value))
			}
		}
		if stats := f.stats(); stats.MemoryBytes > f.budget {
			t.Errorf("%+v", stats)
		}
	}
}

// The table is then a little over its limit, where trimming frees nothing and is never finished.
func TestWriteOfRowsWithSpareRoomGivesUpWhenStorageStaysDown(t *testing.T) {
	for _, singles := range []int{45, 50} {
		synctest.Test(t, func(t *testing.T) {
			f := setup{budget: 128 << 20}.open(t)
			f.bucket.faults.Fail(faultstore.Create, "")
			value := make([]byte, 800)
			var err error
			for n := 0; err == nil; n++ {
				row := keyOf(rows, n)
				if err = f.Put(memberOf(row, 0), value); err == nil && n*37%100 >= singles {
					err = f.Put(memberOf(row, 1), value)
				}
				if err == nil && n%11 == 0 {
					err = cmp.Or(f.Put(keyOf(values, n), value), f.Put(memberOf(keyOf(queues, n), n), value))
				}
			}
			wantError(t, err, changelog.ErrBackPressure)
		})
	}
}

func TestWritesSlowDownOnlyWhileALongLogWaitsForItsBase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxLog = 64 << 10
		spy := &spyDelegate{applying: make(chan error)}
		f := setup{budget: 4 << 20, adjust: spy.install}.open(t)
		stalled := func() bool {
			before := f.stats().StallTime
			for n := range 100 {
				f.put(keyOf(values, n), strings.Repeat("v", 500))
			}
			for range 10_000 {
				f.put(keyOf(others, 0), "v")
			}
			return f.stats().StallTime > before
		}
		f.put(keyOf(values, 0), "v")
		capture, err := f.CaptureTidied(t.Context(), maxLog)
		must(t, err)
		if first, second, third := stalled(), stalled(), stalled(); first || second || !third {
			t.Errorf("with 0, 50 and 100 KB of log, writes stalled: %v, %v and %v", first, second, third)
		}
		close(spy.applying)
		snapshot, err := capture.Wait(t.Context())
		must(t, errors.Join(err, snapshot.Close()))
		if stalled() {
			t.Error("writes stalled after the snapshot")
		}
	})
}

func TestMemoryStaysWithinTheBudget(t *testing.T) {
	for name, keyFor := range map[string]func(int) []byte{
		"points":     func(n int) []byte { return keyOf(values, n) },
		"short rows": func(n int) []byte { return memberOf(keyOf(rows, n%4999), n) },
		"long rows":  func(n int) []byte { return memberOf(keyOf(rows, n%97), n) },
		"queues":     func(n int) []byte { return memberOf(keyOf(queues, n), n) },
	} {
		t.Run(name, func(t *testing.T) {
			const keys = 25_000
			f := setup{budget: 512 << 10}.open(t)
			var peak int64
			for n := range 2 * keys {
				if n < keys {
					f.put(keyFor(n), "value")
				} else {
					f.expect(keyFor(n-keys), "value")
				}
				if n%100 == 0 {
					peak = max(peak, f.Stats().MemoryBytes)
				}
			}
			if peak > f.budget*7/8 || peak < f.budget/4 {
				t.Errorf("the peak is %d of a budget of %d", peak, f.budget)
			}
		})
	}
}

func TestIdleStoreGivesMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget *statebackend.Budget
		f := setup{budget: 16 << 20, adjust: func(c *changelog.Config) { budget = c.Budget }}.open(t)
		if idle := f.stats().MemoryBytes; idle > 1<<10 {
			t.Errorf("an empty store takes %d bytes", idle)
		}
		must(t, f.writeUntilError(50_000))
		lent, _, err := f.Get(keyOf(values, 7))
		must(t, err)
		full := f.Stats().MemoryBytes
		for range 31 {
			budget.Join()
		}
		synctest.Wait()
		if now := f.Stats().MemoryBytes; now > budget.Changelog() || full < 4*budget.Changelog() {
			t.Errorf("memory went from %d to %d for a share of %d", full, now, budget.Changelog())
		}
		if string(lent) != string(number(7)) {
			t.Errorf("a lent value became %x", lent)
		}
		for n := range 50_000 {
			f.expect(keyOf(values, n), string(number(n)))
		}
	})
}

func TestAStoreTakesNoShareUntilItIsUsed(t *testing.T) {
	budget := statebackend.NewBudget(16 << 20)
	whole, shared := budget.Changelog(), setup{adjust: func(c *changelog.Config) { c.Budget = budget }}
	first, second, unused := shared.open(t), shared.open(t), shared.open(t)
	first.put(keyOf(values, 1), "one")
	unused.checkpoint()
	alone := budget.Changelog()
	second.expect(keyOf(values, 1), missing)
	must(t, unused.Close())
	if alone != whole || budget.Changelog() != whole/2 {
		t.Errorf("of %d bytes, one store in use had %d, and each of two %d", whole, alone, budget.Changelog())
	}
}

func TestCloseGivesBackTheWarmMemoryOfItsOwnBudget(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("buffers are on the Go heap")
	}
	budgets := []*statebackend.Budget{statebackend.NewBudget(largeBudget), statebackend.NewBudget(largeBudget)}
	var freed [][]byte
	for _, budget := range budgets {
		pool := offheap.Of(budget).Sequential
		buffer := pool.Alloc(1 << 20)
		buffer[0], freed = 1, append(freed, buffer)
		pool.Free(buffer)
	}
	must(t, setup{adjust: func(c *changelog.Config) { c.Budget = budgets[0] }}.open(t).Close())
	if freed[0][0] != 0 || freed[1][0] != 1 { // a page that was given back reads as zeros
		t.Errorf("its budget's page begins with %d, and the other's with %d", freed[0][0], freed[1][0])
	}
	runtime.KeepAlive(budgets)
}

func TestKeysInUseOutlastAScan(t *testing.T) {
	const hot, cold = 500, 30_000
	f := setup{budget: 512 << 10}.open(t)
	for n := range cold {
		f.put(keyOf(values, n%hot), "hot")
		f.put(keyOf(others, n), "cold")
	}
	f = f.cold()
	for n := range cold {
		f.expect(keyOf(values, n%hot), "hot")
		f.expect(keyOf(others, n), "cold")
	}
	if misses := f.stats().CacheMisses; misses > cold+2*hot {
		t.Errorf("%d misses of %d keys in use", misses-cold, hot)
	}
}

func TestLargeValuesLeaveRoomForTheirCopies(t *testing.T) {
	f := setup{budget: 8 << 20}.open(t)
	value := strings.Repeat("v", 1<<20)
	for n := range 10 {
		f.put(keyOf(values, n), value)
		if used := f.stats().MemoryBytes; used > f.budget/3 {
			t.Fatalf("%d values take %d bytes", n+1, used)
		}
	}
	f.expect(keyOf(values, 0), value)
}

func TestValuesFarLargerThanTheBudget(t *testing.T) {
	for key, size := range map[string]int{
		string(keyOf(values, 1)):            statebackend.MaxValueSize,
		string(memberOf(keyOf(rows, 1), 1)): 4 << 20,
	} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f, value := setup{budget: 256 << 10}.open(t), strings.Repeat("v", size)
			f.put([]byte(key), value)
			f.expect([]byte(key), value)
			f.put(keyOf(values, 2), "small")
			if stats := f.stats(); stats.MemoryBytes > f.budget {
				t.Errorf("%d bytes stay in use", stats.MemoryBytes)
			}
			f.reopen(f.checkpoint()).expect([]byte(key), value)
		})
	}
}
