package window_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

var errPaused = errors.New("paused")

// interrupt advances until pause says to stop, as an engine does that has records between it and a barrier.
func interrupt(store *cairn.Store, advance func(int64) error, to int64, pause func() bool) {
	state.BetweenTimers(store, func() error {
		if pause() {
			return errPaused
		}
		return nil
	})
	defer state.BetweenTimers(store, nil)
	if err := advance(to); !errors.Is(err, errPaused) {
		check(err)
	}
}

// sumsOf returns each result's span and value, with a mark on those that replace one.
func sumsOf(results []window.Result[string, int]) (lines []string) {
	for _, r := range results {
		lines = append(lines, fmt.Sprint(r.Start, "-", r.End, "=", r.Value, strings.Repeat("*", len(r.Replaces))))
	}
	return lines
}

func TestASlidingResultComesOnceThoughFiringIsPausedFarBehind(t *testing.T) {
	store := open(t, inMemory())
	sums, always := must(newTally(store, "sums", window.Sliding(millis(10), millis(5)).AllowLateness(millis(20)))), func() bool { return true }
	check(sums.Add("a", 0, 1))
	interrupt(store, sums.Advance, 94, always)
	check(sums.Add("a", 86, 10))
	interrupt(store, sums.Advance, 94, always)
	interrupt(store, sums.Advance, 94, always)
	check(errors.Join(sums.Add("a", 87, 100), sums.Advance(94)))
	if got, want := sumsOf(sums.results), []string{"-5-5=1", "0-10=1", "80-90=110", "85-95=110"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// A watermark that rises while the windows are undeclared leaves their timers behind, as a change of key groups does.
func TestTimersThatWereLeftBehindStillGiveEachResultOnce(t *testing.T) {
	options, shape := inMemory(), window.Sliding(millis(10), millis(5)).AllowLateness(millis(20))
	store := open(t, options)
	sums := must(newTally(store, "sums", shape))
	check(errors.Join(sums.Add("a", 71, 1), sums.Add("a", 77, 10), sums.Add("b", 21, 1)))
	store = reopen(t, store, options)
	check(state.AdvanceWatermark(store, 95))
	sums = must(newTally(store, "sums", shape))
	check(errors.Join(sums.Add("a", 78, 100), sums.Add("b", 86, 10), sums.Advance(39), sums.Add("b", 87, 100), sums.Advance(95)))
	want := []string{"80-90=10", "85-95=10", "15-25=1", "20-30=1", "80-90=110*", "85-95=110*", "65-75=1", "70-80=111", "75-85=110"}
	if got := sumsOf(sums.results); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPausedCallbackMayStillFeedOtherWindowsAndJoins(t *testing.T) {
	store, pairs := open(t, inMemory()), 0
	sums := must(newTally(store, "sums", window.Sliding(millis(10), millis(5))))
	side := window.Side[string, int]{Records: codec.Int, Late: ignore[window.Late[string, int]]}
	j := must(window.NewIntervalJoin(store, "j", codec.String, window.Between(-millis(30), millis(30)), side, side,
		func(window.Joined[string, int, int]) error { pairs++; return nil }))
	timers := must(state.NewEventTimers(store, "feed", codec.String))
	feed := func(to int64) error {
		return timers.Advance(to, func(key string, at int64) error {
			if at < 20 {
				return nil
			}
			return errors.Join(sums.Add(key, 87, 100), j.AddRight(key, at, 0))
		})
	}
	check(errors.Join(timers.Set("a", 10), timers.Set("a", 20)))
	for _, at := range []int64{25, 90, 91, 92, 93} {
		check(j.AddLeft("a", at, 0))
	}
	interrupt(store, feed, 90, func() bool { return true })
	check(errors.Join(sums.Add("a", 86, 10), j.AddRight("a", 95, 0), feed(90), j.Advance(94), sums.Advance(94)))
	if got, want := sumsOf(sums.results), []string{"80-90=110", "85-95=110"}; !slices.Equal(got, want) || pairs != 5 {
		t.Errorf("got %q and %d pairs, want %q and 5", got, pairs, want)
	}
}

func TestEachResultReplacesWhatStoodWhenRecordsComeWhileTimersArePaused(t *testing.T) {
	for name, shape := range map[string]window.Shape{
		"tumbling": window.Tumbling(millis(10)), "sliding": window.Sliding(millis(10), millis(4)), "sessions": window.Sessions(millis(3)),
	} {
		shape = shape.AllowLateness(millis(30))
		play := func(pause func() bool) map[string]int {
			store, random := open(t, inMemory()), rand.New(rand.NewPCG(1, 18))
			sums, standing := must(newTally(store, "sums", shape)), map[string]int{}
			for clock := range int64(500) {
				check(sums.Add(fmt.Sprint(random.IntN(4)), clock-random.Int64N(25), 1))
				if clock%13 == 0 {
					interrupt(store, sums.Advance, clock, pause)
				}
			}
			check(sums.Advance(state.EndOfInput))
			for _, r := range sums.results {
				for _, span := range r.Replaces {
					if standing[fmt.Sprint(r.Key, span)] == 0 {
						t.Fatalf("%s: %v replaces a result that was never given", name, r)
					}
					delete(standing, fmt.Sprint(r.Key, span))
				}
				if standing[fmt.Sprint(r.Key, r.Span)] != 0 {
					t.Fatalf("%s: %v comes a second time", name, r)
				}
				standing[fmt.Sprint(r.Key, r.Span)] = r.Value
			}
			return standing
		}
		random := rand.New(rand.NewPCG(2, 18))
		if got, want := play(func() bool { return random.IntN(6) == 0 }), play(func() bool { return false }); !maps.Equal(got, want) {
			t.Errorf("%s: with pauses %v, without %v", name, got, want)
		}
	}
}

func lookups(store *cairn.Store, lines *[]string) *window.TableJoin[int, int, int] {
	say := func(_ int, line string) error { *lines = append(*lines, line); return nil }
	return must(window.NewTableJoin(store, "j", codec.Int, 0, side(say, true), side(say, false),
		func(j joined) error { return say(j.Key, fmt.Sprint(j.Left, " has ", j.Right)) }))
}

func TestALateChangeLeavesItsRowToARecordWhoseTimerIsPaused(t *testing.T) {
	var lines []string
	store := open(t, inMemory())
	j := lookups(store, &lines)
	check(errors.Join(j.AddRight(1, 10, 100), j.AddLeft(1, 20, 1)))
	interrupt(store, j.Advance, 50, func() bool { return true })
	check(errors.Join(j.AddRight(1, 30, 300), j.AddLeft(1, 60, 2), j.Advance(60)))
	if want := []string{"late 30 300 true", "1 has 100", "2 has 300"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}

func TestARemovalFromATableMakesNothingLateInTheNextRun(t *testing.T) {
	var lines []string
	options, hour := inMemory(), time.Hour.Milliseconds()
	store := open(t, options)
	j := lookups(store, &lines)
	check(errors.Join(j.AddRight(1, 10, 100), j.RemoveRight(2, 20), j.Advance(state.EndOfInput)))
	j = lookups(reopen(t, store, options), &lines)
	check(errors.Join(j.AddRight(2, 15, 200), j.AddLeft(1, hour, 1), j.AddLeft(2, hour+1, 2), j.Advance(state.EndOfInput)))
	if want := []string{"late 15 200 true", "1 has 100", "2 has 0"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}
