package state_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

func (r *rig) eventTimers() *state.Timers[string] {
	return must(state.NewEventTimers(r.Store, "timers", codec.String))
}

func watermark(r *rig) lookup[int64] {
	at, known := state.Watermark(r.Store)
	return lookup[int64]{at, known}
}

// advance returns the timers that fire, as "key@time".
func advance(t testing.TB, timers *state.Timers[string], to int64) (fired []string) {
	t.Helper()
	ok(t, timers.Advance(to, func(key string, at int64) error {
		fired = append(fired, fmt.Sprintf("%s@%d", key, at))
		return nil
	}))
	return fired
}

func TestTimersFireOnceEachInOrderOfTime(t *testing.T) {
	r := newRig(t)
	timers := r.eventTimers()
	absent(t, got(timers.Next()))
	for _, at := range []int64{math.MaxInt64, 5, -5, 5, math.MinInt64, 6, 7} {
		ok(t, timers.Set("a", at))
	}
	ok(t, errors.Join(timers.Set("b", 0), timers.Delete("a", 6), timers.Delete("b", 7)))
	equal(t, got(timers.Next()), present[int64](math.MinInt64))
	equal(t, advance(t, timers, 6), []string{"a@-9223372036854775808", "a@-5", "b@0", "a@5"})
	equal(t, advance(t, timers, math.MaxInt64), []string{"a@7", "a@9223372036854775807"})
	absent(t, got(timers.Next()))
}

func TestOfTwoTimersAtOneInstantOnlyTheUnfiredIsRestored(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		ok(t, errors.Join(r.eventTimers().Set("a", 10), r.eventTimers().Set("b", 10)))
		r.materialize()
		var seen []string
		fails(t, r.eventTimers().Advance(10, func(key string, _ int64) error {
			if seen = append(seen, key); len(seen) == 2 {
				return errStop
			}
			return nil
		}), errStop)
		restart()
		equal(t, advance(t, r.eventTimers(), 10), []string{seen[1] + "@10"})
	})
}

func TestATimerSetBehindTheWatermarkFiresOnce(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		ok(t, r.eventTimers().Set("a", 70))
		equal(t, advance(t, r.eventTimers(), 100), []string{"a@70"})
		ok(t, r.eventTimers().Set("a", 50))
		equal(t, advance(t, r.eventTimers(), 101), []string{"a@50"})
		equal(t, advance(t, r.eventTimers(), 102), nil)
		restart()
		equal(t, advance(t, r.eventTimers(), 103), nil)
	})
}

func TestTheWatermarkNeverFallsAndDoesNotFireTimersByItself(t *testing.T) {
	r := newRig(t)
	absent(t, watermark(r))
	advance(t, r.eventTimers(), 100)
	ok(t, errors.Join(r.eventTimers().Set("a", 40), r.eventTimers().Set("a", 60)))
	r.restart()
	equal(t, advance(t, r.eventTimers(), 50), []string{"a@40"})
	ok(t, state.AdvanceWatermark(r.Store, 10))
	equal(t, watermark(r), present[int64](100))
}

func TestStateDoesNotExpireUnderAnEarlierTimer(t *testing.T) {
	r := newRig(t)
	values := r.values(state.TTL{After: time.Second, EventTime: true})
	first, second := r.eventTimers(), must(state.NewEventTimers(r.Store, "second", codec.String))
	advance(t, first, 0)
	ok(t, errors.Join(values.Set("key", 1), first.Set("key", 500), second.Set("key", 900)))

	// One great leap.
	var seen []lookup[int64]
	for _, timers := range []*state.Timers[string]{first, second} {
		ok(t, timers.Advance(1e6, func(key string, _ int64) error {
			seen = append(seen, watermark(r), got(values.Get(key)))
			return nil
		}))
	}
	equal(t, seen, []lookup[int64]{{500, true}, {1, true}, {900, true}, {1, true}})
	absent(t, got(values.Get("key")))
}

func TestCallbacksMayChangeTimersButNotAdvanceThem(t *testing.T) {
	r := newRig(t)
	timers := r.eventTimers()
	ok(t, errors.Join(timers.Set("a", 1), timers.Set("doomed", 2)))
	var fired []int64
	ok(t, timers.Advance(10, func(key string, at int64) error {
		fails(t, timers.Advance(10, func(string, int64) error { return nil }), nil, "callback")
		fired = append(fired, at)
		return errors.Join(timers.Delete("doomed", 2), timers.Set(key, at+4))
	}))
	equal(t, fired, []int64{1, 5, 9})
	equal(t, got(timers.Next()), present[int64](13))
}

func TestACallbackThatPanicsKeepsItsTimer(t *testing.T) {
	r := newRig(t)
	ok(t, r.eventTimers().Set("a", 1))
	func() {
		defer func() { equal(t, recover(), "oops") }()
		_ = r.eventTimers().Advance(1, func(string, int64) error { panic("oops") })
	}()
	equal(t, advance(t, r.eventTimers(), 1), []string{"a@1"})
}

func realClock(_ testing.TB, o *cairn.Options) { o.Clock = nil }

func TestDueSignalsWhenAProcessingTimerIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, realClock)
		declare := func() *state.Timers[string] { return must(state.NewProcessingTimers(r.Store, "timers", codec.String)) }
		start := time.Now()
		after := func(d time.Duration) int64 { return start.Add(d).UnixMilli() }
		timers := declare()
		for _, d := range []time.Duration{3 * time.Minute, time.Minute, time.Second, 2 * time.Minute} {
			ok(t, timers.Set("key", after(d)))
		}
		ok(t, timers.Delete("key", after(time.Second)))
		for _, want := range []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute} {
			<-r.Due()
			equal(t, time.Since(start), want)
			equal(t, len(advance(t, timers, time.Now().UnixMilli())), 1)
			if want == 2*time.Minute {
				r.restart()
				timers = declare()
			}
		}
		absent(t, watermark(r))
	})
}

func TestManyTimersAtOneInstantAreScannedOnce(t *testing.T) {
	const count = 200_000 / raceSlowdown
	r := newRig(t, onPebble, budget(1<<20), keyGroups(2))
	timers := must(state.NewEventTimers(r.Store, "timers", codec.Int))
	for key := range count {
		ok(t, timers.Set(key, 1))
	}
	r.materialize()
	var fired []int
	ok(t, timers.Advance(1, func(key int, _ int64) error {
		fired = append(fired, key)
		return nil
	}))
	slices.Sort(fired)
	if len(fired) != count || len(slices.Compact(fired)) != count {
		t.Fatalf("%d timers fired, of %d", len(fired), count)
	}
	if steps := r.scanSteps(); steps > 4*count {
		t.Errorf("%d timers took %d steps", count, steps)
	}
}

func TestTimersInManyKeyGroupsAreScannedOnce(t *testing.T) {
	// The keys are long, so that each group is read several times.
	const groups, count = 256, 8000
	r := newRig(t, budget(1<<20), keyGroups(groups))
	for i, timers := int64(0), r.eventTimers(); i < count; i++ {
		ok(t, timers.Set(fmt.Sprintf("%01000d", i), i))
	}
	r.materialize()
	r.crash()
	ok(t, r.eventTimers().Advance(count, func(string, int64) error { return nil }))
	equal(t, r.Stats().TimersFired, count)
	if steps := r.scanSteps(); steps > 8*count {
		t.Errorf("%d timers took %d steps", count, steps)
	}
}

func TestPendingTimersDoNotStayInMemory(t *testing.T) {
	const count = 10_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	r := newRig(t, onPebble, budget(4<<20), keyGroups(16), func(t testing.TB, o *cairn.Options) { o.Storage, o.Location = nil, t.TempDir() })
	timers := must(state.NewEventTimers(r.Store, "timers", codec.String))
	before := heap()
	for i := range int64(count) {
		// Each comes first, so each passes through memory.
		ok(t, timers.Set(fmt.Sprintf("%02000d", i), -i))
	}
	r.materialize()
	if grown := heap() - before; grown > 12<<20 {
		t.Errorf("20 MB of timers take %d bytes of memory", grown)
	}
	equal(t, got(timers.Next()), present[int64](1-count))
}
