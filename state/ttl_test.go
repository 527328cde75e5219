package state_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// storedValues counts the values that take space, expired or not.
func (r *rig) storedValues() int {
	r.restart()
	// Declaring them without a TTL removes and counts those that have expired.
	return len(all(r.values().All())) + int(r.Stats().Expired)
}

func setMany(t testing.TB, values *state.Value[string, int64], lower, upper int) {
	for i := lower; i < upper; i++ {
		ok(t, values.Set(strconv.Itoa(i), 0))
	}
}

func TestElementsExpireOneByOneAndOnTheDot(t *testing.T) {
	r := newRig(t)
	l, m := r.lists(hour), r.maps(hour)
	ok(t, errors.Join(l.Append("key", "old"), m.Put("key", 1, 0), m.Put("key", 2, 0)))
	r.wait(time.Minute)
	ok(t, errors.Join(l.Append("key", "new"), m.Put("key", 1, 0)))
	r.wait(59*time.Minute - time.Millisecond)
	equal(t, must(l.Get("key")), []string{"old", "new"})
	r.wait(time.Millisecond)
	equal(t, must(l.Get("key")), []string{"new"})
	equal(t, mapKeys(m, "key"), []int64{1})
	r.wait(time.Minute)
	equal(t, must(l.IsEmpty("key")) && must(m.IsEmpty("key")), true)
}

func TestOnlyAReadThatIsNoPeekRefreshes(t *testing.T) {
	r := newRig(t)
	values := r.values(state.TTL{After: time.Hour, RefreshOnRead: true})
	ok(t, errors.Join(values.Set("read", 1), values.Set("peeked", 2)))
	r.wait(59 * time.Minute)
	equal(t, got(values.Get("read")), present[int64](1))
	equal(t, got(values.Peek("peeked")), present[int64](2))
	equal(t, len(all(values.All())), 2)
	r.wait(59 * time.Minute)
	equal(t, all(values.Keys()), []string{"read"})
}

func TestUndeclaredStateKeepsItsScheduleThroughCheckpoints(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		ok(t, r.values(hour).Set("key", 1))
		restart()
		r.wait(30 * time.Minute)
		r.sweep()
		restart()
		r.checkpoint()
		r.wait(29 * time.Minute)
		equal(t, got(r.values(hour).Get("key")), present[int64](1))
		r.wait(time.Minute)
		absent(t, got(r.values(hour).Get("key")))
	})
}

func TestTTLCanBeTurnedOnChangedAndTurnedOff(t *testing.T) {
	r := newRig(t)
	keys := func(options ...state.Option) []string {
		return slices.Sorted(slices.Values(all(r.values(options...).Keys())))
	}
	ok(t, r.values().Set("a", 1))
	r.wait(100 * time.Hour)
	r.restart()

	// What was there counts as written now, and a restart does not give it longer.
	r.values(hour)
	r.wait(50 * time.Minute)
	r.restart()
	ok(t, r.values(hour).Set("b", 1))
	equal(t, keys(hour), []string{"a", "b"})
	r.wait(10 * time.Minute)
	equal(t, keys(hour), []string{"b"})
	ok(t, r.values(hour).Set("c", 1))
	r.restart()

	equal(t, keys(state.TTL{After: 10 * time.Minute}), []string{"c"})
	r.restart()

	r.wait(100 * time.Hour)
	ok(t, r.values().Set("d", 1))
	equal(t, keys(), []string{"d"})
	r.restart()

	// Timestamps by the clock mean nothing in event time.
	byEvents := state.TTL{After: time.Second, EventTime: true}
	r.values(byEvents)
	ok(t, state.AdvanceWatermark(r.Store, 2e12))
	ok(t, state.AdvanceWatermark(r.Store, 2e12+999))
	equal(t, keys(byEvents), []string{"d"})
	ok(t, state.AdvanceWatermark(r.Store, 2e12+1000))
	equal(t, keys(byEvents), nil)
}

func TestEventTimeTTLIgnoresTheClockAndDoesNotOverflow(t *testing.T) {
	r := newRig(t)
	values := r.values(state.TTL{After: time.Second, EventTime: true})
	ok(t, state.AdvanceWatermark(r.Store, math.MinInt64))
	ok(t, values.Set("key", 1))
	r.wait(100 * time.Hour)
	r.sweep()
	equal(t, got(values.Get("key")), present[int64](1))
	ok(t, state.AdvanceWatermark(r.Store, math.MaxInt64/4))
	<-r.Due()
	r.sweep()
	equal(t, r.storedValues(), 0)
}

func TestAnIdleOwnerIsWokenToSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, realClock)
		values := r.values(hour)
		time.Sleep(time.Minute)
		setMany(t, values, 0, 5000)
		wakes := 0
		for deadline := time.After(time.Hour + time.Hour/4); deadline != nil; {
			select {
			case <-r.Due():
				must(r.RunDue())
				wakes++
			case <-deadline:
				deadline = nil
			}
		}
		if wakes > 20 {
			t.Errorf("the owner was woken %d times", wakes)
		}
		equal(t, r.storedValues(), 0)
	})
}

func TestTheSweepNeedsNoRunDue(t *testing.T) {
	const count = 4096
	for name, work := range map[string]func(*rig){
		"writes to another state": func(r *rig) { fill(r.t, r.maps(), "key", 0, count/8) },
		"checkpoints": func(r *rig) {
			for range count / 256 {
				r.checkpoint()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			setMany(t, r.values(hour), 0, count)
			r.checkpoint()
			r.wait(time.Hour)
			work(r)
			equal(t, r.storedValues(), 0)
		})
	}
}

func TestACutUnderLoadDoesNotSweep(t *testing.T) {
	r := newRig(t)
	setMany(t, r.values(hour), 0, 1000)
	r.wait(time.Hour)
	r.checkpoint()
	equal(t, r.Stats().Expired, 0)
}

func TestLocalDiskLevelsOffWithEverNewKeys(t *testing.T) {
	const rounds, keysPerRound, valueSize, roundsAlive = 40, 200, 4 << 10, 2
	r := newRig(t, onPebble, budget(8<<20), keyGroups(4))
	values := must(state.NewValue(r.Store, "values", codec.Int, codec.Bytes, state.TTL{After: roundsAlive * time.Minute}))
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
	var sizes []int64
	for round := range rounds {
		for i := range keysPerRound {
			must(random.Read(value))
			ok(t, values.Set(round*keysPerRound+i, value))
		}
		r.wait(time.Minute)
		r.materialize()
		sizes = append(sizes, r.Stats().DiskBytes)
	}
	// Compaction makes a sawtooth of it, so look at the troughs.
	const written = rounds * keysPerRound * valueSize
	if trough := slices.Min(sizes[rounds*3/4:]); trough == 0 || trough > written/4 {
		t.Errorf("of %d bytes written the disk holds, round by round: %d", written, sizes)
	}
}

func TestSweepingEverNewKeysHasAFlatCost(t *testing.T) {
	const writes, alive = 40_000, 200
	r := newRig(t, onPebble, keyGroups(4))
	values := must(state.NewValue(r.Store, "values", codec.Int, codec.Bool, state.TTL{After: alive * time.Millisecond, EventTime: true}))
	for i := range writes {
		ok(t, errors.Join(state.AdvanceWatermark(r.Store, int64(i)), values.Set(i, true)))
		if i%alive == 0 {
			r.checkpoint() // a key that has been sealed leaves a tombstone
			r.sweep()
		}
	}
	if steps := r.scanSteps(); steps > 40*writes {
		t.Errorf("%d writes took %d steps", writes, steps)
	}
	r.wait(time.Minute)
	r.sweep()
	equal(t, r.Stats().Expired, writes-alive)
}

func TestWhatHasExpiredStaysExpired(t *testing.T) {
	day := 24 * time.Hour
	for name, ttls := range map[string][2]state.TTL{
		"lengthened":           {hour, {After: day}},
		"removed":              {hour, {}},
		"to event time":        {hour, {After: day, EventTime: true}},
		"lengthened, by event": {{After: time.Hour, EventTime: true}, {After: day, EventTime: true}},
		"removed, by event":    {{After: time.Hour, EventTime: true}, {}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			wait := func(d time.Duration) {
				r.wait(d)
				ok(t, state.AdvanceWatermark(r.Store, r.millis.Load()))
			}
			values := r.values(ttls[0])
			wait(0)
			setMany(t, values, 0, 3000)
			wait(time.Minute)
			ok(t, values.Set("live", 1))
			wait(59 * time.Minute)
			for range 2 {
				r.restart()
				var options []state.Option
				if ttls[1].After > 0 {
					options = append(options, ttls[1])
				}
				equal(t, all(r.values(options...).Keys()), []string{"live"})
				wait(time.Hour)
			}
		})
	}
}

func TestUndeclaredStateGoesOnExpiring(t *testing.T) {
	r := newRig(t)
	setMany(t, r.values(hour), 0, 3000)
	r.restart()
	r.wait(time.Hour)
	r.sweep()
	equal(t, r.Stats().Expired, 3000)
	equal(t, state.Describe(r.Store), []state.Info{{Name: "values", Kind: "value"}})
}

func TestTheSweepGoesOnAfterTheClockHasBeenAhead(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, restart := range []bool{false, true} {
		r := newRig(t)
		values := r.values(hour)
		r.wait(year)
		r.sweep()
		if restart {
			r.restart()
			values = r.values(hour)
		}
		r.wait(-year)
		setMany(t, values, 0, 10)
		r.wait(time.Hour)
		r.sweep()
		equal(t, r.Stats().Expired, 10)
	}
}

func TestTheSweepKeepsItsPlaceAndItsScheduleThroughRestarts(t *testing.T) {
	const old, young = 100, 3000
	r := newRig(t, keyGroups(1))
	for i := range old {
		ok(t, r.values(hour).Set("sorts last "+strconv.Itoa(i), 0))
	}
	r.wait(30 * time.Minute)
	setMany(t, r.values(hour), 0, young)
	r.restart()
	r.wait(30 * time.Minute)

	// Each run takes one step, at its checkpoint.
	var expired uint64
	for range (old+young)/256 + 1 {
		r.checkpoint()
		expired += r.Stats().Expired
		r.crash()
	}
	equal(t, expired, old)
	r.sweep()
	equal(t, r.scanSteps(), 0)
}
