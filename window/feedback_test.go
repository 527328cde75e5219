package window_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

// fed is windows that get records from all sides. A record's value is its number.
type fed struct {
	t       *testing.T
	random  *rand.Rand
	windows *window.Windows[int, int]
	// times and keys are by number, and standing has the results that none has replaced.
	times    []int64
	keys     []int
	late     map[int]bool
	standing map[state.Scoped[int, window.Span]][]int
	adding   bool
}

func (f *fed) add(key int, at int64) error {
	f.times, f.keys, f.adding = append(f.times, at), append(f.keys, key), true
	defer func() { f.adding = false }()
	return f.windows.Add(key, at, len(f.times)-1)
}

func (f *fed) result(r window.Result[int, []int]) error {
	for _, span := range r.Replaces {
		if f.standing[state.In(r.Key, span)] == nil {
			f.t.Fatalf("%v replaces a result that does not stand", r)
		}
		delete(f.standing, state.In(r.Key, span))
	}
	if f.standing[state.In(r.Key, r.Span)] != nil || len(r.Value) == 0 {
		f.t.Fatalf("%v comes a second time, or is empty", r)
	}
	if f.standing[state.In(r.Key, r.Span)] = r.Value; f.adding || f.random.IntN(8) > 0 {
		return nil
	}
	return f.add(r.Key, r.End-1-f.random.Int64N(3))
}

// check requires each record that was in time to stand in so many results, and in none that is not its own.
func (f *fed) check(overlap int) {
	counts := map[int]int{}
	for place, numbers := range f.standing {
		for other := range f.standing {
			if a, b := place.Namespace, other.Namespace; overlap == 1 && other.Key == place.Key && a != b && a.Start <= b.Start && b.Start < a.End {
				f.t.Fatalf("%v overlaps %v", place, other)
			}
		}
		for _, number := range numbers {
			if counts[number]++; f.keys[number] != place.Key || f.times[number] < place.Namespace.Start || f.times[number] >= place.Namespace.End {
				f.t.Fatalf("the record of %d at %d is in %v", f.keys[number], f.times[number], place)
			}
		}
	}
	for number, at := range f.times {
		if kept, late := f.late[number]; !late && counts[number] != overlap || late && (kept != (counts[number] > 0) || counts[number] >= overlap) {
			f.t.Fatalf("the record of %d at %d is in %d results; late %t, kept %t", f.keys[number], at, counts[number], late, kept)
		}
	}
}

func TestNoRecordIsLostThatComesFromATimerOrDuringAPause(t *testing.T) {
	appending := state.Aggregator[int, []int, []int]{
		Add: func(acc []int, record int) []int { return append(acc, record) }, Result: func(acc []int) []int { return acc },
	}
	merging := appending
	merging.Merge = func(a, b []int) []int { return append(a, b...) }
	sliding := window.Sliding(millis(12), millis(4))
	for name, kind := range map[string]struct {
		shape      window.Shape
		overlap    int
		aggregator *state.Aggregator[int, []int, []int]
	}{
		"tumbling": {window.Tumbling(millis(10)), 1, &appending}, "collected tumbling": {window.Tumbling(millis(10)), 1, nil},
		"unmerged sliding": {sliding, 3, &appending}, "merged sliding": {sliding, 3, &merging}, "collected sliding": {sliding, 3, nil},
		"sessions": {window.Sessions(millis(5)), 1, &merging},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(*seeds) {
				random, store := rand.New(rand.NewPCG(seed, 21)), open(t, inMemory())
				f := &fed{t: t, random: random, late: map[int]bool{}, standing: map[state.Scoped[int, window.Span]][]int{}}
				shape := kind.shape.AllowLateness(millis(int64(seed % 3 * 15)))
				late := func(l window.Late[int, int]) error { f.late[l.Value] = l.Kept; return nil }
				if kind.aggregator == nil {
					f.windows = must(window.Collect(store, "w", codec.Int, shape, codec.Int, f.result, late))
				} else {
					f.windows = must(window.Aggregate(store, "w", codec.Int, shape, codec.JSON[[]int](), *kind.aggregator, f.result, late))
				}
				timers := must(state.NewEventTimers(store, "feed", codec.Int))
				feed := func(to int64) error { return timers.Advance(to, f.add) }
				for clock := int64(0); clock < 600; clock += random.Int64N(4) {
					switch key, roll := random.IntN(3), random.IntN(20); {
					case roll < 10:
						check(f.add(key, clock-random.Int64N(30)))
					case roll < 16:
						check(timers.Set(key, clock))
					default:
						interrupt(store, []func(int64) error{feed, f.windows.Advance}[roll%2], clock, func() bool { return random.IntN(2) == 0 })
					}
				}
				check(errors.Join(feed(10_000), f.windows.Advance(10_000)))
				f.check(kind.overlap)
				check(store.Close())
			}
		})
	}
}

func TestALateChangeLeavesItsRowToARecordThatAPausedTimerIsYetToAdd(t *testing.T) {
	var lines []string
	store := open(t, inMemory())
	j, timers := lookups(store, &lines), must(state.NewEventTimers(store, "feed", codec.Int))
	feed := func(to int64) error {
		return timers.Advance(to, func(key int, at int64) error { return j.AddLeft(key, at, key) })
	}
	check(errors.Join(j.AddRight(1, 10, 100), j.AddRight(1, 80, 800), timers.Set(2, 5), timers.Set(1, 59)))
	interrupt(store, feed, 100, func() bool { return true })
	check(errors.Join(j.AddRight(1, 3, 30), feed(100), j.Advance(100)))
	if want := []string{"late 3 30 true", "2 has 0", "1 has 100"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}

func TestAnOutdatedChangeThatAResultMakesIsJoinedWithNothing(t *testing.T) {
	var j *window.TableJoin[int, int, int]
	got, quiet := map[string]int{}, func(int, string) error { return nil }
	j = must(window.NewTableJoin(open(t, inMemory()), "j", codec.Int, 0, side(quiet, true), side(quiet, false), func(r joined) error {
		got[fmt.Sprint(r.Key, " has ", r.Right)]++
		return j.AddRight(r.Key, 5, 50)
	}))
	check(errors.Join(j.AddRight(1, 10, 100), j.RemoveRight(2, 10)))
	check(errors.Join(j.AddLeft(1, 20, 0), j.AddLeft(1, 20, 0), j.AddLeft(2, 20, 0), j.AddLeft(2, 20, 0), j.Advance(20)))
	if want := map[string]int{"1 has 100": 2, "2 has 0": 2}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASessionStaysOpenToARecordThatAPausedTimerIsYetToAdd(t *testing.T) {
	store := open(t, inMemory())
	sums, timers := must(newTally(store, "sums", window.Sessions(millis(5)))), must(state.NewEventTimers(store, "feed", codec.String))
	feed := func(to int64) error {
		return timers.Advance(to, func(key string, at int64) error { return sums.Add(key, at, 100) })
	}
	check(errors.Join(sums.Add("a", 5, 1), timers.Set("b", 2), timers.Set("a", 11)))
	interrupt(store, feed, 100, func() bool { return true })
	check(errors.Join(sums.Add("a", 8, 10), feed(100), sums.Advance(100)))
	if got, want := sumsOf(sums.results), []string{"2-7=100", "5-16=111"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARemovalThatIsOverADayLateStillEndsItsRow(t *testing.T) {
	var lines []string
	j, hour := lookups(open(t, inMemory()), &lines), time.Hour.Milliseconds()
	check(errors.Join(j.AddRight(1, 0, 100), j.AddLeft(1, 100*hour, 1), j.Advance(99*hour), j.Advance(state.EndOfInput)))
	check(errors.Join(j.RemoveRight(1, 10*hour), j.Advance(99*hour+1), j.AddLeft(1, 101*hour, 2), j.Advance(101*hour)))
	if want := []string{"1 has 100", "late 36000000 0 true", "2 has 0"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}
