package state_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
)

func TestKeysAndValuesFitUpToTheirLimits(t *testing.T) {
	r := newRig(t, onPebble)
	keys := state.Namespaced(codec.String, codec.String)
	declare := func() (*state.Map[state.Scoped[string, string], string, []byte], *state.Timers[state.Scoped[string, string]]) {
		return must(state.NewMap(r.Store, "map", keys, codec.String, codec.Bytes, hour)), must(state.NewEventTimers(r.Store, "timers", keys))
	}
	m, timers := declare()
	longest, over := strings.Repeat("\x00", 64<<10), make([]byte, 64<<20+1)
	key, largest := state.In(longest, longest), over[:(64<<20)/raceSlowdown]

	for what, err := range map[string]error{
		"the key":       m.Put(state.In(longest+"x", ""), "", nil),
		"the namespace": timers.Set(state.In("", longest+"x"), 1),
		"the map key":   m.Put(key, longest+"x", nil),
		"the value":     m.Put(key, "", over),
	} {
		fails(t, err, statebackend.ErrTooLarge, what, "limit")
	}
	ok(t, errors.Join(m.Put(key, longest, largest), timers.Set(key, 1)))
	r.restart()
	m, timers = declare()
	if entries := all(m.All(key)); len(entries) != 1 || entries[0].Key != longest || !bytes.Equal(entries[0].Value, largest) {
		t.Error("the largest entry did not come back")
	}
	equal(t, got(timers.Next()), present[int64](1))
}

func TestAValueThatCannotBeEncodedChangesNothing(t *testing.T) {
	r := newRig(t)
	list := must(state.NewList(r.Store, "list", codec.String, codec.JSON[float64]()))
	split := must(state.NewSplitList(r.Store, "split", codec.JSON[float64]()))
	ok(t, errors.Join(list.Append("key", 1), split.Append(1)))
	bad := []float64{2, math.NaN()}
	for _, err := range []error{list.Append("key", bad...), list.Set("key", bad), split.Append(bad...), split.Set(bad)} {
		fails(t, err, nil, "NaN")
	}
	equal(t, must(list.Get("key")), []float64{1})
	equal(t, must(split.Get()), []float64{1})
	r.checkpoint()
}

func TestAChangeThatStopsHalfWayIsNeverCheckpointed(t *testing.T) {
	r := newRig(t)
	m := must(state.NewMap(r.Store, "maps", codec.String, codec.Int, codec.JSON[float64]()))
	ok(t, errors.Join(m.Put("source", 1, 1), m.Put("source", 2, 1), m.Put("target", 2, 1)))
	r.checkpoint()
	fails(t, m.Merge(func(_, _ float64) float64 { return math.NaN() }, "target", "source"), nil, "NaN")
	fails(t, errorOf(r.Checkpoint(t.Context())), statebackend.ErrBroken, "half way")
}

func TestReturnedValuesBelongToTheCaller(t *testing.T) {
	r := newRig(t)
	m := must(state.NewMap(r.Store, "map", codec.Bytes, codec.Bytes, codec.Bytes))
	given := []byte("a")
	ok(t, errors.Join(m.Put(given, given, given), m.Put(given, []byte("b"), given)))
	given[0] = '?'
	first, value := all(m.All([]byte("a"))), got(m.Get([]byte("a"), []byte("a"))).Value
	want := []state.Entry[[]byte, []byte]{{Key: []byte("a"), Value: []byte("a")}, {Key: []byte("b"), Value: []byte("a")}}
	value[0] = '?'
	equal(t, all(m.All([]byte("a"))), want)
	ok(t, m.Put([]byte("a"), []byte("a"), []byte("z")))
	all(m.Backward([]byte("a")))
	equal(t, first, want)
}

func TestACheckpointDoesNotSeeLaterChangesToOperatorState(t *testing.T) {
	r := newRig(t)
	cell := func() *state.Cell[int] { return must(state.NewCell(r.Store, "cell", codec.Int)) }
	ok(t, cell().Set(1))
	pending := must(r.Checkpoint(t.Context()))
	ok(t, cell().Set(2))
	must(pending.Wait(t.Context()))
	r.crash()
	equal(t, got(cell().Get()), present(1))
}

func TestRangesNeedAnOrderedCodec(t *testing.T) {
	r := newRig(t)
	m := must(state.NewMap(r.Store, "map", codec.String, codec.JSON[int](), codec.Bool))
	ok(t, m.Put("key", 1, true))
	fails(t, lastError(m.Range("key", state.From(0))), state.ErrUnordered, `"map"`, `"json"`)
	fails(t, m.DeleteRange("key", state.Below(2)), state.ErrUnordered)
	equal(t, len(all(m.All("key"))), 1)
}

func TestALoopOverAListSkipsWhatItAppendsOrClears(t *testing.T) {
	r := newRig(t)
	l := r.lists()
	ok(t, l.Append("key", slices.Repeat([]string{"x"}, 100)...))
	for element, err := range l.All("key") {
		ok(t, errors.Join(err, l.Append("key", element)))
	}
	equal(t, len(must(l.Get("key"))), 200)
	turns := 0
	for _, err := range l.All("key") {
		ok(t, errors.Join(err, l.Set("key", []string{"y"})))
		turns++
	}
	equal(t, turns, 1)
}

func TestALoopOverAllKeysSeesItsOwnChanges(t *testing.T) {
	const count = 300
	r := newRig(t)
	values := r.values()
	setMany(t, values, 0, count)
	var first string
	var later []int64
	for entry, err := range values.All() {
		if ok(t, err); first != "" {
			later = append(later, entry.Value)
			continue
		}
		first = entry.Key
		for i := 0; i < count; i += 2 {
			ok(t, errors.Join(values.Clear(strconv.Itoa(i)), values.Set(strconv.Itoa(i+1), 1)))
		}
	}
	oddKeysLeft := count/2 - must(strconv.Atoi(first))%2
	equal(t, later, slices.Repeat([]int64{1}, oddKeysLeft))
}

func TestEveryCallFailsAfterClose(t *testing.T) {
	r := newRig(t)
	values, m, timers, cell := r.values(), r.maps(), r.eventTimers(), must(state.NewCell(r.Store, "cell", codec.Int))
	fill(t, m, "key", 0, 2)
	var inLoop error
	for _, inLoop = range m.All("key") {
		_ = r.Close()
	}
	for _, err := range []error{
		inLoop, values.Set("key", 1), lastError(values.All()), m.Clear("key"), timers.Set("key", 1), cell.Set(1),
		timers.Advance(1, func(string, int64) error { return nil }), state.Drop(r.Store, "maps"),
		errorOf(state.NewCell(r.Store, "another", codec.Int)),
	} {
		fails(t, err, statebackend.ErrClosed)
	}
}

func TestRouterGoesByTheKeyAlone(t *testing.T) {
	plain := must(state.NewRouter(codec.String, 128, 5))
	windowed := must(state.NewRouter(state.Namespaced(codec.String, codec.Int), 128, 5))
	for i := range 200 {
		key := strconv.Itoa(i)
		group, task := must(plain.KeyGroup(key)), must(plain.Task(key))
		equal(t, group, statebackend.KeyGroup([]byte(key), 128))
		equal(t, statebackend.GroupsOf(task, 128, 5).Contains(group), true)
		equal(t, must(windowed.Task(state.In(key, i))), task)
	}
	fails(t, errorOf(state.NewRouter(codec.String, 4, 5)), nil, "5 tasks", "4 key groups")
}

func TestAHitDoesNotAllocate(t *testing.T) {
	r := newRig(t)
	windows := state.Namespaced(codec.Int64, codec.PairOf(codec.Int64, codec.Int64))
	value := must(state.NewValue(r.Store, "value", codec.Int64, codec.Float64))
	expiring := must(state.NewValue(r.Store, "expiring", windows, codec.Time, hour))
	sum := must(state.NewReducing(r.Store, "sum", codec.String, codec.Int, func(a, b int) int { return a + b }))
	list := must(state.NewList(r.Store, "list", codec.Int64, codec.Int64))
	timers := must(state.NewEventTimers(r.Store, "timers", codec.Int64))
	cell, m := must(state.NewCell(r.Store, "cell", codec.Int64)), r.maps()
	fill(t, m, "key", 0, 10)
	var now int64
	window := state.In(int64(1), codec.Pair[int64, int64]{First: 0, Second: 10})
	for name, call := range map[string]func() error{
		"set":        func() error { return value.Set(1, 1) },
		"get":        func() error { _, _, err := value.Get(1); return err },
		"set window": func() error { return expiring.Set(window, r.options.Clock()) },
		"get window": func() error { _, _, err := expiring.Get(window); return err },
		"reduce":     func() error { return sum.Add("key", 1) },
		"append":     func() error { return list.Append(1, 1) },
		"put":        func() error { return m.Put("key", 1, 1) },
		"cell":       func() error { return cell.Set(1) },
		"scan": func() error {
			for _, err := range m.All("key") {
				if err != nil {
					return err
				}
			}
			return nil
		},
		"timer": func() error {
			now++
			return errors.Join(timers.Set(now, now+10), timers.Advance(now, func(int64, int64) error { return nil }))
		},
	} {
		if allocations := testing.AllocsPerRun(1000, func() { ok(t, call()) }); allocations > 0 {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}
