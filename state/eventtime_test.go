package state_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

var eventSecond = state.TTL{After: time.Second, EventTime: true}

// expiresAt checks that a key is there until the watermark reaches a time, and no longer.
func expiresAt(r *rig, values *state.Value[string, int64], key string, at int64) {
	r.t.Helper()
	ok(r.t, state.AdvanceWatermark(r.Store, at-1))
	equal(r.t, got(values.Peek(key)).Found, true)
	ok(r.t, state.AdvanceWatermark(r.Store, at))
	absent(r.t, got(values.Peek(key)))
}

func TestATTLRunsFromTheTimeOfItsRecord(t *testing.T) {
	r := newRig(t)
	values := r.values(state.TTL{After: time.Second, EventTime: true, RefreshOnRead: true})
	write := func(key string, at int64) {
		state.SetRecordTime(r.Store, at)
		ok(t, values.Set(key, 1))
	}
	write("before any watermark", 100)
	write("read later", 200)
	absent(t, watermark(r))
	ok(t, state.AdvanceWatermark(r.Store, 500))
	write("late", 0)
	write("after a quiet spell", 9000)
	equal(t, got(values.Get("read later")), present[int64](1))
	ok(t, state.AdvanceWatermark(r.Store, 600))
	write("without a time", math.MinInt64)

	expiresAt(r, values, "before any watermark", 1100)
	expiresAt(r, values, "late", 1500)
	expiresAt(r, values, "without a time", 1600)
	equal(t, got(values.Peek("read later")).Found, true)
	expiresAt(r, values, "after a quiet spell", 10_000)
	absent(t, got(values.Peek("read later")))
}

func TestACallbackLivesAtItsOwnTimeWhileAnotherSetHoldsTheWatermark(t *testing.T) {
	r := newRig(t)
	values, lists := r.values(eventSecond), r.lists(eventSecond)
	ahead, behind := r.eventTimers(), must(state.NewEventTimers(r.Store, "behind", codec.String))
	state.SetRecordTime(r.Store, 10)
	ok(t, errors.Join(values.Set("old", 1), lists.Append("old", "x"), ahead.Set("a", 5000), behind.Set("b", 20)))

	ok(t, ahead.Advance(5000, func(string, int64) error {
		absent(t, got(values.Get("old")))
		return errors.Join(values.Set("by timer", 1), lists.Clear("old"))
	}))
	ok(t, values.Set("by record", 1))
	equal(t, got(ahead.Watermark("a")), present[int64](5000))
	ok(t, behind.Advance(20, func(string, int64) error {
		equal(t, got(values.Get("old")), present[int64](1))
		equal(t, must(lists.Get("old")), nil)
		return nil
	}))
	expiresAt(r, values, "by record", 1020)
	expiresAt(r, values, "by timer", 6000)
}

func TestASetIsOpenAtAnInstantUntilItHasBeenAdvancedItself(t *testing.T) {
	r := newRig(t)
	first, second := r.eventTimers(), must(state.NewEventTimers(r.Store, "second", codec.String))
	ok(t, first.Set("key", 10))
	ok(t, first.Advance(10, func(key string, _ int64) error {
		equal(t, got(first.Watermark(key)), present[int64](10))
		equal(t, got(second.Watermark(key)), present[int64](9))
		return nil
	}))
}

func TestTheEndOfInputFiresEverythingAndStopsNoClock(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		others := func() *state.Timers[string] { return must(state.NewEventTimers(r.Store, "others", codec.String)) }
		advance(t, r.eventTimers(), 100)
		ok(t, errors.Join(r.values(eventSecond).Set("today", 1), r.eventTimers().Set("a", 7000), r.eventTimers().Set("z", math.MaxInt64)))
		equal(t, advance(t, r.eventTimers(), state.EndOfInput), []string{"a@7000", "z@9223372036854775807"})
		equal(t, advance(t, others(), state.EndOfInput-60_000), nil)
		ok(t, state.AdvanceWatermark(r.Store, state.EndOfInput))
		r.sweep()
		restart()

		// The window that was fired early stays closed, and no other is.
		equal(t, got(r.eventTimers().Watermark("a")), present[int64](7000))
		equal(t, got(others().Watermark("a")), present[int64](100))
		equal(t, watermark(r), present[int64](7000))
		values := r.values(eventSecond)
		state.SetRecordTime(r.Store, 200)
		ok(t, values.Set("tomorrow", 1))
		expiresAt(r, values, "today", 1100)
		expiresAt(r, values, "tomorrow", 1200)
	})
}
