// Package specimen has two small jobs for tests, with every kind of state and awkward keys.
// The fixtures of package compat hold what they write, so their data must never change.
package specimen

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// Operator is the job's one operator.
const Operator = "every kind"

// The job writes at two instants, half an hour apart, by both clocks.
// Its TTLs are an hour, so at ReadTime the first writes have expired and the second have not.
var (
	firstRun  = time.UnixMilli(1_700_000_000_000)
	secondRun = firstRun.Add(30 * time.Minute)
	ReadTime  = firstRun.Add(70 * time.Minute)
)

var keys = []string{"", "stone", "stone\x00", "\xff\xfe", "größe 🪨", "line\nbreak \x1b[2J", "<&>", "gone"}

// floats has one number for each key.
var floats = []float64{0.1, math.Copysign(0, -1), math.Inf(-1), math.NaN(), math.Float64frombits(0x7FF8 << 48), math.MaxFloat64, 5e-324, 1}

// bulk is too large to stay in a manifest.
var bulk = strings.Repeat("cairn ", 6000)

type account struct {
	Owner   string
	Balance int64
}

type window = state.Scoped[string, time.Time]

// reversed is a codec that the tools do not know.
var reversed = codec.New("reversed",
	func(dst []byte, text string) ([]byte, error) {
		dst = append(dst, text...)
		slices.Reverse(dst[len(dst)-len(text):])
		return dst, nil
	},
	func(data []byte) (string, error) {
		data = slices.Clone(data)
		slices.Reverse(data)
		return string(data), nil
	})

var upgraded = codec.Upgrade(codec.Int32, codec.String, func(n int32) (string, error) { return fmt.Sprint("was ", n), nil })

type states struct {
	counts, visits, recent *state.Value[string, int64]
	floats                 *state.Value[string, float64]
	accounts               *state.Value[string, account]
	custom                 *state.Value[string, string]
	events                 *state.List[window, []byte]
	tags                   *state.Map[string, codec.Pair[string, uint64], bool]
	sums                   *state.Reducing[string, int64]
	spans                  *state.Aggregating[string, int8, codec.Pair[int8, int8], int8]
	windows                *state.Timers[window]
	timeouts               *state.Timers[string]
	splits, offsets        *state.OperatorList[string]
	rules                  *state.BroadcastMap[int16, string]
}

// declare declares all states but the one whose codec changes between the runs.
func declare(store state.Handle) *states {
	windowed := state.Namespaced(codec.String, codec.Time)
	Must(state.NewValue(store, "empty", codec.Int64, codec.Int64))
	Must(state.NewCell(store, "empty cell", codec.Int64))
	return &states{
		counts:   Must(state.NewValue(store, "counts", codec.String, codec.Int64)),
		visits:   Must(state.NewValue(store, "visits", codec.String, codec.Int64, state.TTL{After: time.Hour, RefreshOnRead: true})),
		recent:   Must(state.NewValue(store, "recent", codec.String, codec.Int64, state.TTL{After: time.Hour, EventTime: true})),
		floats:   Must(state.NewValue(store, "floats", codec.String, codec.Float64)),
		accounts: Must(state.NewValue(store, "accounts", codec.String, codec.JSON[account]())),
		custom:   Must(state.NewValue(store, "custom \x1b[31m\u009b\n", codec.String, reversed)),
		events:   Must(state.NewList(store, "events", windowed, codec.Bytes)),
		tags:     Must(state.NewMap(store, "tags", codec.String, codec.PairOf(codec.String, codec.Uint64), codec.Bool)),
		sums:     Must(state.NewReducing(store, "sums", codec.String, codec.Int64, func(a, b int64) int64 { return a + b })),
		spans: Must(state.NewAggregating(store, "spans", codec.String, codec.PairOf(codec.Int8, codec.Int8), state.Aggregator[int8, codec.Pair[int8, int8], int8]{
			Add: func(span codec.Pair[int8, int8], n int8) codec.Pair[int8, int8] {
				return codec.Pair[int8, int8]{First: min(span.First, n), Second: max(span.Second, n)}
			},
			Result: func(span codec.Pair[int8, int8]) int8 { return span.Second - span.First },
		})),
		windows:  Must(state.NewEventTimers(store, "windows", windowed)),
		timeouts: Must(state.NewProcessingTimers(store, "timeouts", codec.String)),
		splits:   Must(state.NewSplitList(store, "splits", codec.String)),
		offsets:  Must(state.NewUnionList(store, "offsets", codec.String)),
		rules:    Must(state.NewBroadcastMap(store, "rules", codec.Int16, codec.String)),
	}
}

func (s *states) writeFirst(i int, key string) {
	Do(s.counts.Set(key, math.MaxInt64-int64(i)), s.visits.Set(key, 1), s.recent.Set(key, 1), s.floats.Set(key, floats[i]))
	Do(s.accounts.Set(key, account{Owner: "<ann>", Balance: math.MinInt64 + int64(i)}), s.custom.Set(key, "abc"))
	Do(s.events.Append(state.In(key, firstRun), []byte("b"), nil), s.sums.Add(key, 5), s.spans.Add(key, -3))
	Do(s.tags.Put(key, codec.Pair[string, uint64]{First: key, Second: math.MaxUint64}, true))
	Do(s.windows.Set(state.In(key, firstRun), math.MaxInt64-int64(i)), s.timeouts.Set(key, -int64(i)))
}

func (s *states) writeSecond(i int, key string) {
	Do(s.events.Append(state.In(key, firstRun), []byte{0xFF}), s.sums.Add(key, int64(i)), s.spans.Add(key, int8(i)))
	if i%2 == 1 {
		Do(s.visits.Set(key, 2), s.recent.Set(key, 2))
	}
	if key == "gone" {
		Do(s.counts.Clear(key), s.tags.Clear(key), s.timeouts.Delete(key, -int64(i)))
	}
}

// want describes, without reading anything, what the two runs leave alive at ReadTime.
func want() (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for i, key := range keys {
		if key != "gone" {
			add("counts %q %d", key, math.MaxInt64-int64(i))
			add("tags %q %q %d true", key, key, uint64(math.MaxUint64))
			add("timeouts %q %d", key, -i)
		}
		if i%2 == 1 {
			add("visits %q 2", key)
			add("recent %q 2", key)
			add("versions %q new", key)
		} else {
			add("versions %q was %d", key, i)
		}
		add("floats %q %x", key, math.Float64bits(floats[i]))
		add("accounts %q {<ann> %d}", key, math.MinInt64+int64(i))
		add("custom %q abc", key)
		add(`events %q %d ["b" "" "\xff" "appended"]`, key, firstRun.UnixMilli())
		add("sums %q %d", key, 5+i)
		add("spans %q %d", key, 3+i)
		add("windows %q %d %d", key, firstRun.UnixMilli(), math.MaxInt64-int64(i))
	}
	add("splits %q", []string{"split 0", "split 1"})
	return slices.Sorted(slices.Values(lines))
}

// Check reads all states through the tasks of the operator, whose clock must say
// ReadTime, and compares them with what the job wrote. It fires the timers.
func Check(t testing.TB, tasks ...state.Handle) {
	t.Helper()
	var lines, splits []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, task := range tasks {
		if described := state.Describe(task); len(described) != 18 {
			t.Errorf("the catalogue has %d states, not 18: %v", len(described), described)
		}
		if watermark, _ := state.Watermark(task); watermark != secondRun.UnixMilli() {
			t.Errorf("the watermark is %d, not %d", watermark, secondRun.UnixMilli())
		}
		s := declare(task)
		s.describeKeyed(task, add)
		splits = append(splits, Must(s.splits.Get())...)
		if offsets := Must(s.offsets.Get()); !slices.Equal(offsets, []string{"small", bulk}) {
			t.Errorf("the union list is %.20q", offsets)
		}
		if rules := fmt.Sprint(collect(s.rules.All())); rules != "[{-1 deny} {300 allow}]" {
			t.Errorf("the broadcast map is %s", rules)
		}
	}
	add("splits %q", slices.Sorted(slices.Values(splits)))
	if slices.Sort(lines); !slices.Equal(lines, want()) {
		t.Errorf("the state is\n%s\n\nand should be\n%s", strings.Join(lines, "\n"), strings.Join(want(), "\n"))
	}
}

func (s *states) describeKeyed(task state.Handle, add func(format string, args ...any)) {
	Do(state.AdvanceWatermark(task, ReadTime.UnixMilli()))
	describeAll(add, "counts", s.counts.All())
	describeAll(add, "visits", s.visits.All())
	describeAll(add, "recent", s.recent.All())
	describeAll(add, "accounts", s.accounts.All())
	describeAll(add, "custom", s.custom.All())
	describeAll(add, "sums", s.sums.All())
	describeAll(add, "spans", s.spans.All())
	describeAll(add, "versions", Must(state.NewValue(task, "versions", codec.String, upgraded)).All())
	for _, e := range collect(s.floats.All()) {
		add("floats %q %x", e.Key, math.Float64bits(e.Value))
	}
	for _, key := range collect(s.events.Keys()) {
		// This lands at the end only if the counter of list elements has survived.
		Do(s.events.Append(key, []byte("appended")))
		add("events %q %d %q", key.Key, key.Namespace.UnixMilli(), Must(s.events.Get(key)))
	}
	for _, key := range collect(s.tags.Keys()) {
		for _, e := range collect(s.tags.All(key)) {
			add("tags %q %q %d %t", key, e.Key.First, e.Key.Second, e.Value)
		}
	}
	Do(s.timeouts.Advance(math.MaxInt64, func(key string, at int64) error {
		add("timeouts %q %d", key, at)
		return nil
	}))
	Do(s.windows.Advance(math.MaxInt64, func(key window, at int64) error {
		add("windows %q %d %d", key.Key, key.Namespace.UnixMilli(), at)
		return nil
	}))
}

func describeAll[V any](add func(format string, args ...any), name string, all iter.Seq2[state.Entry[string, V], error]) {
	for _, e := range collect(all) {
		add("%s %q %v", name, e.Key, e.Value)
	}
}

func collect[T any](all iter.Seq2[T, error]) (items []T) {
	for item, err := range all {
		items = append(items, Must(item, err))
	}
	return items
}

// Must returns value, or panics with err, which fails the test at the line that met it.
func Must[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics with the first error that is not nil.
func Do(errs ...error) {
	for _, err := range errs {
		if err != nil {
			panic(err)
		}
	}
}
