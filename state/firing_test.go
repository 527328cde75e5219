package state_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

var errStop = errors.New("stop")

func TestACallbackThatStopsHalfWayIsInNoCheckpoint(t *testing.T) {
	changes := map[string]func(*rig) error{
		"value":     func(r *rig) error { return r.values().Set("key", 1) },
		"timer":     func(r *rig) error { return r.eventTimers().Set("later", 99) },
		"cell":      func(r *rig) error { return must(state.NewCell(r.Store, "cell", codec.Int)).Set(1) },
		"broadcast": func(r *rig) error { return must(state.NewBroadcastMap(r.Store, "map", codec.Int, codec.Int)).Put(1, 1) },
	}
	stops := map[string]func() error{"error": func() error { return errStop }, "panic": func() error { panic(errStop) }}
	for what, change := range changes {
		for how, stop := range stops {
			t.Run(what+"/"+how, func(t *testing.T) {
				r := newRig(t)
				ok(t, r.eventTimers().Set("a", 1))
				r.checkpoint()
				func() {
					defer func() { _ = recover() }()
					fails(t, r.eventTimers().Advance(1, func(string, int64) error {
						ok(t, change(r))
						return stop()
					}), errStop)
				}()
				fails(t, errorOf(r.Checkpoint(t.Context())), cairn.ErrBroken, "half way")
				r.crash()
				equal(t, advance(t, r.eventTimers(), 100), []string{"a@1"})
			})
		}
	}
}

// burst is many timers at one instant, each of which counts its firings in the state.
type burst struct {
	*rig
	timers *state.Timers[string]
	counts *state.Value[string, int64]
}

const burstSize, burstTime = 1000, 50

func openBurst(r *rig) burst { return burst{r, r.eventTimers(), r.values()} }

func (b burst) set() {
	for i := range burstSize {
		ok(b.t, b.timers.Set(strconv.Itoa(i), burstTime))
	}
}

func (b burst) fire(key string, _ int64) error {
	time.Sleep(time.Millisecond)
	return b.counts.Set(key, got(b.counts.Get(key)).Value+1)
}

func (b burst) fired() (total int64) {
	for _, entry := range all(b.counts.All()) {
		equal(b.t, entry.Value, 1)
		total++
	}
	return total
}

func TestFiringGoesOnAfterAPauseAndAfterARestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBurst(newRig(t))
		b.set()
		pauses := 0
		state.BetweenTimers(b.Store, func() error {
			switch pauses++; pauses {
			case 100:
				b.checkpoint()
			case 300:
				return errStop
			}
			return nil
		})
		fails(t, b.timers.Advance(80, b.fire), errStop)
		equal(t, b.fired(), 300)
		equal(t, got(b.timers.Watermark("any")), present[int64](80))
		ok(t, b.Err())

		b.crash()
		b = openBurst(b.rig)
		equal(t, b.fired(), 100)
		equal(t, got(state.NextEventTimer(b.Store)), present[int64](burstTime))
		equal(t, watermark(b.rig), present[int64](80))
		to, _ := state.ResumeTime(b.Store)
		equal(t, to, 80)
		ok(t, b.timers.Advance(to, func(key string, at int64) error {
			equal(t, watermark(b.rig), present(at))
			return b.fire(key, at)
		}))
		equal(t, b.fired(), burstSize)
		absent(t, got(state.NextEventTimer(b.Store)))
	})
}

func TestTimersFiredFromACallbackDoNotPause(t *testing.T) {
	r := newRig(t)
	outer, inner := r.eventTimers(), must(state.NewEventTimers(r.Store, "inner", codec.String))
	ok(t, errors.Join(outer.Set("a", 2), inner.Set("a", 1), inner.Set("b", 1)))
	state.BetweenTimers(r.Store, func() error { return errStop })
	ok(t, outer.Advance(2, func(string, int64) error {
		equal(t, len(advance(t, inner, 2)), 2)
		fails(t, errorOf(r.Checkpoint(t.Context())), nil, "inside a callback")
		return nil
	}))
}

// Only the owner knows whether it is between records, and whether its output is still in a buffer.
func TestCheckpointsKeepTheirIntervalInABurstIfTheOwnerPauses(t *testing.T) {
	const interval = 50 * time.Millisecond
	for _, pauses := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			b := openBurst(newRig(t, func(_ testing.TB, o *cairn.Options) { o.Checkpoints.Every = interval }))
			b.set()
			if pauses {
				state.BetweenTimers(b.Store, func() error { return errorOf(b.RunDue()) })
			}
			ok(t, b.timers.Advance(burstTime, b.fire))
			equal(t, b.fired(), burstSize)

			b.crash()
			b = openBurst(b.rig)
			if !pauses {
				equal(t, b.Info().Restored, nil)
				return
			}
			if lost := time.Duration(burstSize-b.fired()) * time.Millisecond; lost > 2*interval {
				t.Errorf("the last checkpoint is from %v before the end", lost)
			}
			ok(t, b.timers.Advance(burstTime, b.fire))
			equal(t, b.fired(), burstSize)
		})
	}
}
