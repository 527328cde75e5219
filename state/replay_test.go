package state_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
)

var hour = state.TTL{After: time.Hour}

func (r *rig) values(options ...state.Option) *state.Value[string, int64] {
	return must(state.NewValue(r.Store, "values", codec.String, codec.Int64, options...))
}

func (r *rig) lists(options ...state.Option) *state.List[string, string] {
	return must(state.NewList(r.Store, "lists", codec.String, codec.String, options...))
}

func (r *rig) maps(options ...state.Option) *state.Map[string, int64, int64] {
	return must(state.NewMap(r.Store, "maps", codec.String, codec.Int64, codec.Int64, options...))
}

// fill puts the map keys from lower up to upper, each as its own value.
func fill(t testing.TB, m *state.Map[string, int64, int64], key string, lower, upper int64) {
	for i := lower; i < upper; i++ {
		ok(t, m.Put(key, i, i))
	}
}

func mapKeys(m *state.Map[string, int64, int64], key string) (keys []int64) {
	for _, entry := range all(m.PeekRange(key, state.Span[int64]{})) {
		keys = append(keys, entry.Key)
	}
	return keys
}

func TestAppendsAreReplayedExactlyOnce(t *testing.T) {
	for _, logged := range [][]string{nil, {"b"}, {"b", "c"}} {
		onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
			ok(t, r.lists().Append("key", "a"))
			r.materialize()
			r.materialize()
			ok(t, r.lists().Append("key", logged...))
			restart()
			equal(t, must(r.lists().Get("key")), slices.Concat([]string{"a"}, logged))

			ok(t, r.lists().Append("key", "after the restore"))
			equal(t, must(r.lists().Get("key")), slices.Concat([]string{"a"}, logged, []string{"after the restore"}))
		})
	}
}

func TestWhatWasRemovedStaysGoneAfterARestore(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		m := r.maps(hour)
		fill(t, m, "expired and read", 0, 100)
		fill(t, m, "expired and swept", 0, 100)
		r.wait(30 * time.Minute)
		fill(t, m, "cleared", 0, 100)
		fill(t, m, "thinned", 0, 100)
		r.materialize()

		r.wait(30 * time.Minute)
		equal(t, mapKeys(m, "expired and read"), nil)
		r.sweep()
		ok(t, m.Clear("cleared"))
		for entry, err := range m.All("thinned") {
			if ok(t, err); entry.Key%50 != 7 {
				ok(t, m.Delete("thinned", entry.Key))
			}
		}
		restart()
		// Without the TTL, only a real delete hides an entry.
		equal(t, all(r.maps().Keys()), []string{"thinned"})
		equal(t, mapKeys(r.maps(), "thinned"), []int64{7, 57})
	})
}

func TestRemovingAKeyLeavesItsNeighbours(t *testing.T) {
	keys := []string{"", "\x00", "\x00\x00", "key", "key\x00", "key\xff", "key2", "ke", "\xff", "\xff\xff"}
	for _, settings := range [][]setting{{keyGroups(1)}, {keyGroups(1), onPebble}} {
		r := newRig(t, settings...)
		declare := func() *state.Map[string, string, bool] {
			return must(state.NewMap(r.Store, "maps", codec.String, codec.String, codec.Bool, hour))
		}
		write := func(key string) {
			ok(t, errors.Join(r.values(hour).Set(key, 1), r.lists(hour).Append(key, "x")))
			for _, mapKey := range keys {
				ok(t, declare().Put(key, mapKey, true))
			}
		}
		for i, victim := range slices.Concat(keys, keys) {
			r.wait(time.Hour)
			write(victim)
			r.wait(time.Minute)
			others := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == victim })
			for _, key := range others {
				write(key)
			}
			if byClearing := i < len(keys); byClearing {
				ok(t, errors.Join(r.values(hour).Clear(victim), r.lists(hour).Clear(victim), declare().Clear(victim)))
			} else {
				r.wait(59 * time.Minute)
				r.sweep()
			}
			if i%5 == 0 {
				r.restart()
			}
			slices.Sort(others)
			for _, left := range [][]string{all(r.values(hour).Keys()), all(r.lists(hour).Keys()), all(declare().Keys())} {
				equal(t, slices.Sorted(slices.Values(left)), others)
			}
			for _, key := range others {
				equal(t, len(all(declare().All(key))), len(keys))
			}
		}
	}
}

func TestADeletedKeyIsAbsentWhereverItWas(t *testing.T) {
	onEveryPath(t, func(t *testing.T, r *rig, restart func()) {
		for _, settle := range []func(){func() {}, r.checkpoint, r.materialize, restart} {
			ok(t, r.values().Set("key", 1))
			fill(t, r.maps(), "key", 0, 2)
			settle()
			equal(t, got(r.values().Get("key")), present[int64](1))
			ok(t, errors.Join(r.values().Clear("key"), r.maps().Delete("key", 0)))
			for range 2 {
				absent(t, got(r.values().Get("key")))
				equal(t, all(r.values().All()), nil)
				equal(t, mapKeys(r.maps(), "key"), []int64{1})
				settle()
			}
		}
	})
}

func TestAnEmptyMapIsCheapToScanBeforeManyTombstones(t *testing.T) {
	const tombstones = 1_000_000 / raceSlowdown
	r := newRig(t, onPebble, keyGroups(1))
	fill(t, r.maps(), "b", 0, tombstones)
	r.materialize()
	ok(t, r.maps().Clear("b"))
	r.materialize()
	r.crash()

	before := r.scanSteps()
	equal(t, mapKeys(r.maps(), "a"), nil)
	equal(t, all(r.maps().Backward("c")), nil)
	if steps := r.scanSteps() - before; steps > 10 {
		t.Errorf("two empty maps took %d steps to scan", steps)
	}
}

func TestFillingAndClearingAMapHasAFlatCost(t *testing.T) {
	const rounds, size = 100_000 / raceSlowdown, 3
	for name, settings := range map[string][]setting{"large": {onPebble}, "tiny": {onPebble, budget(1 << 20)}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, settings...)
			m, l := r.maps(), r.lists()
			for round := range int64(rounds) {
				// New map keys each time, as list elements have: nothing overwrites their tombstones.
				fill(t, m, "key", round*size, (round+1)*size)
				ok(t, l.Append("key", "a", "b", "c"))
				if round%(rounds/20) == 0 {
					r.materialize()
				}
				ok(t, errors.Join(m.Clear("key"), l.Clear("key")))
			}
			// Passing the tombstones of earlier rounds would take tens of thousands a round.
			if steps := r.scanSteps(); steps > 200*rounds {
				t.Errorf("%d rounds took %d steps", rounds, steps)
			}
		})
	}
}

var errRead = errors.New("the disk cannot be read")

// failingScans is a delegate whose scans fail once they have visited a number of entries.
type failingScans struct {
	statebackend.Provider
	left *atomic.Int64
}

type failingDelegate struct {
	statebackend.Delegate
	left *atomic.Int64
}

type failingReader struct {
	statebackend.Reader
	left *atomic.Int64
}

func (f failingScans) Open(ctx context.Context, config statebackend.Config) (statebackend.Delegate, error) {
	delegate, err := f.Provider.Open(ctx, config)
	return failingDelegate{delegate, f.left}, err
}

func (f failingDelegate) NewReader() statebackend.Reader {
	return failingReader{f.Delegate.NewReader(), f.left}
}

func (f failingReader) Scan(span statebackend.Span, visit statebackend.Visitor) error {
	err := f.Reader.Scan(span, func(key, value []byte) bool { return f.left.Dec() >= 0 && visit(key, value) })
	if f.left.Load() < 0 {
		return errRead
	}
	return err
}

func TestAReadErrorIsNotAnEarlyEnd(t *testing.T) {
	const size = 2000
	left := atomic.NewInt64(0)
	r := newRig(t, func(_ testing.TB, o *cairn.Options) { o.Delegate = failingScans{o.Delegate, left} })
	left.Store(1 << 60)
	fill(t, r.maps(), "key", 0, size)
	ok(t, r.lists().Append("key", make([]string, size)...))
	for i := range int64(size) {
		ok(t, errors.Join(r.values().Set(string(rune(i)), i), r.eventTimers().Set("key", i)))
		fill(t, r.maps(), string(rune(i)), 0, 1)
	}
	r.materialize()

	for name, scan := range map[string]func() error{
		"map":        func() error { return lastError(r.maps().All("key")) },
		"backward":   func() error { return lastError(r.maps().Backward("key")) },
		"list":       func() error { return errorOf(r.lists().Get("key")) },
		"all values": func() error { return lastError(r.values().All()) },
		"all keys":   func() error { return lastError(r.maps().Keys()) },
		"timers":     func() error { return r.eventTimers().Advance(size, func(string, int64) error { return nil }) },
		"clear":      func() error { return r.maps().Clear("key") },
		"drop":       func() error { return state.Drop(r.Store, "maps") },
	} {
		t.Run(name, func(t *testing.T) {
			r.crash()
			left.Store(size * 3 / 4)
			fails(t, scan(), errRead, "state ")
			left.Store(1 << 60)
		})
	}
}
