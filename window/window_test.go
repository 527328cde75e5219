package window_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

func open(t testing.TB, options cairn.Options) *cairn.Store {
	store := must(cairn.Open(t.Context(), options))
	t.Cleanup(func() { check(store.Close()) })
	return store
}

func reopen(t *testing.T, store *cairn.Store, options cairn.Options) *cairn.Store {
	must(must(store.Checkpoint(t.Context())).Wait(t.Context()))
	check(store.Close())
	return open(t, options)
}

func sum(a, b int) int { return a + b }

func ignore[T any](T) error { return nil }

// tally is summing windows with all that came out of them.
type tally struct {
	*window.Windows[string, int]
	results []window.Result[string, int]
	late    []window.Late[string, int]
}

func newTally(store *cairn.Store, name string, shape window.Shape) (t *tally, err error) {
	t = &tally{}
	t.Windows, err = window.Reduce(store, name, codec.String, shape, codec.Int, sum,
		func(r window.Result[string, int]) error { t.results = append(t.results, r); return nil },
		func(l window.Late[string, int]) error { t.late = append(t.late, l); return nil })
	return t, err
}

var shapes = map[string]window.Shape{
	"tumbling": window.Tumbling(time.Second),
	"sliding":  window.Sliding(time.Second, 100*time.Millisecond),
	"sessions": window.Sessions(time.Second),
	"lenient":  window.Tumbling(time.Second).AllowLateness(time.Second),
	"longer":   window.Tumbling(time.Minute),
}

func TestAnotherShapeOverStoredWindowsIsRefusedUntilTheyAreDropped(t *testing.T) {
	for name, stored := range shapes {
		options := inMemory()
		store := open(t, options)
		check(must(newTally(store, "sums", stored)).Add("a", 1, 1))
		check(must(newTally(store, "sums#2", stored)).Add("a", 1, 7))
		store = reopen(t, store, options)
		for other, shape := range shapes {
			_, err := newTally(store, "sums", shape)
			if refused := errors.Is(err, state.ErrIncompatible) && strings.Contains(err.Error(), stored.String()); refused != (other != name) {
				t.Errorf("%s over %s: %v", other, name, err)
			}
		}
		check(window.Drop(store, "sums"))
		anew, neighbour := must(newTally(store, "sums", window.Sessions(time.Hour))), must(newTally(store, "sums#2", stored))
		check(errors.Join(anew.Advance(state.EndOfInput), neighbour.Advance(state.EndOfInput)))
		if len(anew.results) > 0 || len(neighbour.results) == 0 {
			t.Errorf("%s: the dropped windows gave %v, and their neighbour %v", name, anew.results, neighbour.results)
		}
	}
}

func TestAnotherIntervalOverAStoredJoinIsRefused(t *testing.T) {
	options := inMemory()
	declare := func(store *cairn.Store, through time.Duration, outer bool) error {
		_, err := window.NewIntervalJoin(store, "j", codec.Int, window.Between(0, through), side(nil, outer), side(nil, false), ignore)
		return err
	}
	store := open(t, options)
	check(declare(store, time.Hour, false))
	store = reopen(t, store, options)
	for _, err := range []error{declare(store, time.Minute, false), declare(store, time.Hour, true)} {
		if !errors.Is(err, state.ErrIncompatible) {
			t.Errorf("got %v", err)
		}
	}
	check(declare(store, time.Hour, false))
}

func TestWhatTheEndOfInputClosedStaysClosedInTheNextRun(t *testing.T) {
	for name, shape := range shapes {
		options := inMemory()
		store := open(t, options)
		today := must(newTally(store, "sums", shape))
		check(errors.Join(today.Add("a", 500, 1), today.Advance(400), today.Advance(state.EndOfInput)))

		store = reopen(t, store, options)
		tomorrow := must(newTally(store, "sums", shape))
		check(errors.Join(tomorrow.Add("a", 599, 10), tomorrow.Add("a", 86_400_000, 100), tomorrow.Advance(90_000_000)))
		if len(tomorrow.late) != 1 || store.Stats().Late != 1 || len(tomorrow.results) != len(today.results) ||
			slices.ContainsFunc(tomorrow.results, func(r window.Result[string, int]) bool { return r.Value != 100 }) {
			t.Errorf("%s: results %v, late %v, counted %d", name, tomorrow.results, tomorrow.late, store.Stats().Late)
		}
	}
}

func TestTheEndOfInputClosesNoSlidingWindowThatHadNoResult(t *testing.T) {
	for start := range int64(4) { // on steps that trim, and on others
		store := open(t, inMemory())
		sums := must(newTally(store, "sums", window.Sliding(millis(100), millis(1))))
		check(errors.Join(sums.Add("a", start, 1), sums.Advance(state.EndOfInput), sums.Add("a", start+100, 1)))
		if len(sums.late) > 0 {
			t.Errorf("after a record at %d, %v is late", start, sums.late)
		}
	}
}

func TestAReduceFunctionMayChangeALateRecord(t *testing.T) {
	var got [][]int
	into := func(a, b []int) []int { b[0] += a[0]; return b }
	w := must(window.Reduce(open(t, inMemory()), "sums", codec.String, window.Sliding(millis(10), millis(5)), codec.JSON[[]int](), into,
		func(r window.Result[string, []int]) error { got = append(got, r.Value); return nil }, ignore))
	check(errors.Join(w.Add("a", 1, []int{1}), w.Advance(4), w.Add("a", 2, []int{1}), w.Advance(9)))
	if want := []int{1, 2}; !slices.Equal(slices.Concat(got...), want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyAResultThatARecordGivesIsRefusedByItsOwnWindows(t *testing.T) {
	var w *window.Windows[string, int]
	var fed []error
	feed := func(key string) error { fed = append(fed, w.Add(key, 1000, 1)); return nil }
	w = must(window.Reduce(open(t, inMemory()), "sums", codec.String, window.Tumbling(millis(10)).AllowLateness(millis(5)), codec.Int, sum,
		func(r window.Result[string, int]) error { return feed(r.Key) }, func(l window.Late[string, int]) error { return feed(l.Key) }))
	check(errors.Join(w.Add("a", 1, 1), w.Advance(9), w.Add("a", -20, 1), w.Add("a", 2, 1), w.Add("a", 11, 1)))
	if len(fed) != 3 || fed[0] != nil || fed[1] != nil || fed[2] == nil || !strings.Contains(fed[2].Error(), "from a result") {
		t.Errorf("a timer's result, a late record and an update were fed back with the errors %v", fed)
	}
}

func TestAResultIsInTimeForAnotherWindowOfTheSameStore(t *testing.T) {
	store := open(t, inMemory())
	minutes := must(newTally(store, "minutes", window.Tumbling(time.Minute)))
	seconds := must(window.Reduce(store, "seconds", codec.String, window.Tumbling(time.Second), codec.Int, sum,
		func(r window.Result[string, int]) error { return minutes.Add(r.Key, r.End-1, r.Value) }, ignore))
	for at := int64(0); at < 120_000; at += 333 {
		check(errors.Join(seconds.Add("a", at, 1), seconds.Add("b", at, 1), seconds.Advance(at-1), minutes.Advance(at-1)))
	}
	check(errors.Join(seconds.Advance(120_000), minutes.Advance(120_000)))
	var sums []int
	for _, r := range minutes.results {
		sums = append(sums, r.Value)
	}
	if !slices.Equal(sums, []int{181, 181, 180, 180}) || len(minutes.late) > 0 {
		t.Errorf("got %v, and late %v", minutes.results, minutes.late)
	}
}

func TestOverlapCostsNoMoreUpdatesAndFewMerges(t *testing.T) {
	const minute, records = 60_000, 3 * 1440
	var adds, merges, results int
	counting := state.Aggregator[int, int, int]{
		Add:    func(acc, record int) int { adds++; return acc + record },
		Merge:  func(a, b int) int { merges++; return a + b },
		Result: func(acc int) int { results++; return acc },
	}
	store := open(t, inMemory())
	w := must(window.Aggregate(store, "day", codec.String, window.Sliding(24*time.Hour, time.Minute), codec.Int, counting, ignore, ignore))
	for i := range int64(records) {
		check(errors.Join(w.Add("a", i*minute, 1), w.Advance(i*minute-1)))
	}
	if adds != records || results != records-1 || merges > 3*results {
		t.Errorf("%d records took %d updates, and %d results took %d merges", records, adds, results, merges)
	}
	heads := 0
	for _, err := range must(state.NewMap(store, "day#heads", codec.String, codec.Int64, codec.Int)).All("a") {
		check(err)
		heads++
	}
	if heads < 1 || heads > 16 {
		t.Errorf("%d running merges are kept, of which the next window needs one", heads)
	}
}

func TestALateRecordCostsALongWindowFewMerges(t *testing.T) {
	const minute, records = 60_000, 1000
	calls := 0
	store := open(t, inMemory())
	counted := func(a, b int) int { calls++; return a + b }
	w := must(window.Reduce(store, "day", codec.String, window.Sliding(24*time.Hour, time.Minute), codec.Int, counted, ignore, ignore))
	for i := range int64(records) {
		check(errors.Join(w.Add("a", i*minute, 1), w.Advance(i*minute-1), w.Add("a", i/2*minute, 1)))
	}
	if calls > 16*records {
		t.Errorf("%d records in time and as many late took %d calls", records, calls)
	}
}

func TestABusyKeyOfAJoinHasFewTimersAndKeepsOnlyWhatCanStillPair(t *testing.T) {
	const reach, records = 100, 1050
	options, side := inMemory(), window.Side[int, int]{Records: codec.Int, Late: ignore[window.Late[int, int]]}
	store := open(t, options)
	j := must(window.NewIntervalJoin(store, "j", codec.Int, window.Between(-millis(reach), millis(reach)), side, side, ignore))
	storedAt := func(watermark int64) int {
		check(j.Advance(watermark))
		must(must(store.Checkpoint(t.Context())).Wait(t.Context()))
		return storedEntries(t, options.Storage)
	}
	for at := range int64(records) {
		check(errors.Join(j.Advance(at-1), []func(int, int64, int) error{j.AddLeft, j.AddRight}[at%2](1, at, 0)))
	}
	const last = records - 1
	if busy, ending, ended := storedAt(last), storedAt(last+reach-1), storedAt(last+reach); busy > reach+8 || ending == 0 || ended > 0 {
		t.Errorf("%d entries are stored while records come, %d just before the last expires, and %d then", busy, ending, ended)
	}
}

func TestAJoinThatFailsHalfWayIsNeverCheckpointed(t *testing.T) {
	store, full := open(t, inMemory()), errors.New("the output is full")
	j := must(window.NewIntervalJoin(store, "j", codec.Int, window.Between(0, time.Second), side(nil, false), side(nil, false),
		func(joined) error { return full }))
	check(j.AddLeft(1, 0, 1))
	if err := j.AddRight(1, 0, 2); !errors.Is(err, full) {
		t.Fatalf("got %v", err)
	}
	if _, err := store.Checkpoint(t.Context()); !errors.Is(err, cairn.ErrBroken) {
		t.Fatalf("the checkpoint gave %v", err)
	}
}

func TestBadInputIsRefusedWithItsCauseAndBreaksNothing(t *testing.T) {
	store := open(t, inMemory())
	windows := func(shape window.Shape) error { _, err := newTally(store, "bad", shape); return err }
	good := must(newTally(store, "good", window.Tumbling(time.Second)))
	_, noLate := window.Collect(store, "bad", codec.Int, window.Tumbling(time.Second), codec.Int, ignore, nil)
	_, noMerge := window.Aggregate(store, "bad", codec.Int, window.Sessions(time.Second), codec.Int,
		state.Aggregator[int, int, int]{Add: sum, Result: func(acc int) int { return acc }}, ignore, ignore)
	_, noStore := newTally(nil, "bad", window.Tumbling(time.Second))
	_, backwards := window.NewIntervalJoin(store, "bad", codec.Int, window.Between(time.Second, 0), side(nil, false), side(nil, false), ignore)
	_, outerTable := window.NewTableJoin(store, "bad", codec.Int, 0, side(nil, false), side(nil, true), ignore)
	for cause, err := range map[string]error{
		"above zero":         windows(window.Shape{}),
		"between windows":    windows(window.Sliding(time.Second, time.Minute)),
		"whole number":       windows(window.Tumbling(1000)),
		"negative":           windows(window.Sessions(time.Second).AllowLateness(-time.Second)),
		"late records":       noLate,
		"Merge":              noMerge,
		"no store":           noStore,
		"no time lies":       backwards,
		"cannot be an outer": outerTable,
		"Unix milliseconds":  good.Add("a", math.MaxInt64, 1),
		"too large":          good.Add(strings.Repeat("a", 1<<17), 0, 1),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error with %q, got %v", cause, err)
		}
	}
	check(errors.Join(good.Advance(math.MinInt64), store.Err()))
}
