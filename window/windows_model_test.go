package window_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func someLateness(random *rand.Rand) int64 { return random.Int64N(2) * random.Int64N(20) }

func resultLine(span window.Span, records []int, replaces []window.Span) string {
	return fmt.Sprint(span, slices.Sorted(slices.Values(records)), replaces)
}

// gathering is an aggregator whose result shows exactly which records it has seen.
func gathering() state.Aggregator[int, gathered, []int] {
	return state.Aggregator[int, gathered, []int]{
		Add:    func(g gathered, record int) gathered { return gathered{append(g.Records, record)} },
		Merge:  func(a, b gathered) gathered { return gathered{append(a.Records, b.Records...)} },
		Result: func(g gathered) []int { return g.Records },
	}
}

type gathered struct{ Records []int }

// windowsOf declares windows of a shape in one of the ways that it allows.
func windowsOf(shape window.Shape, way string) func(*cairn.Store, say) subject {
	return func(store *cairn.Store, say say) subject {
		emit := func(r window.Result[int, []int]) error { return say(r.Key, resultLine(r.Span, r.Value, r.Replaces)) }
		var w *window.Windows[int, int]
		if aggregator := gathering(); way == "collected" {
			w = must(window.Collect(store, "w", codec.Int, shape, codec.Int, emit, lateLine[int](say)))
		} else {
			if way == "unmergeable" {
				aggregator.Merge = nil
			}
			w = must(window.Aggregate(store, "w", codec.Int, shape, codec.Struct[gathered](), aggregator, emit, lateLine[int](say)))
		}
		return subject{func(key int, s step) error { return w.Add(key, s.at, s.number) }, w.Advance}
	}
}

func TestTumblingAndSlidingWindowsEqualTheModel(t *testing.T) {
	for _, way := range []string{"collected", "merged", "unmergeable"} {
		t.Run(way, func(t *testing.T) {
			eachSeed(t, func(random *rand.Rand) trial {
				size, lateness := 1+random.Int64N(30), someLateness(random)
				step := min(size, 1+random.Int64N(size*3/2))
				if random.IntN(4) == 0 { // long enough to be trimmed only now and then
					size, step = size+100, 1+step%3
				}
				shape := window.Sliding(millis(size), millis(step)).AllowLateness(millis(lateness))
				return trial{declare: windowsOf(shape, way), model: slidingModel(size, step, lateness), sides: 1}
			})
		})
	}
}

// slidingModel keeps every window for ever, each with its own copy of its records.
func slidingModel(size, slide, lateness int64) func([]step, func(step, string)) {
	return func(steps []step, say func(step, string)) {
		watermark, windows := int64(math.MinInt64), map[window.Span][]int{}
		for _, s := range steps {
			if s.advance {
				for span, records := range windows {
					if watermark < span.End && span.End <= s.at {
						say(s, resultLine(span, records, nil))
					}
				}
				watermark = max(watermark, s.at)
				continue
			}
			missed, kept := false, false
			for start := s.at - size + 1; start <= s.at; start++ {
				span := window.Span{Start: start, End: start + size}
				if start%slide != 0 {
					continue
				}
				if span.End+lateness <= watermark {
					missed = true
					continue
				}
				var replaces []window.Span
				if len(windows[span]) > 0 {
					replaces = append(replaces, span)
				}
				if kept, windows[span] = true, append(windows[span], s.number); span.End <= watermark {
					say(s, resultLine(span, windows[span], replaces))
				}
			}
			if missed {
				say(s, fmt.Sprint("late ", s.at, s.number, kept))
			}
		}
	}
}

func TestSessionsEqualTheModel(t *testing.T) {
	for _, way := range []string{"collected", "merged"} {
		t.Run(way, func(t *testing.T) {
			eachSeed(t, func(random *rand.Rand) trial {
				gap, lateness := 1+random.Int64N(12), someLateness(random)
				shape := window.Sessions(millis(gap)).AllowLateness(millis(lateness))
				return trial{declare: windowsOf(shape, way), model: sessionModel(gap, lateness), sides: 1}
			})
		})
	}
}

// sessionModel works out all sessions again, from all records, at every step.
func sessionModel(gap, lateness int64) func([]step, func(step, string)) {
	type session struct {
		window.Span
		records []int
	}
	group := func(records []step) (all []session) {
		for _, r := range slices.SortedFunc(slices.Values(records), func(a, b step) int { return int(a.at - b.at) }) {
			if len(all) == 0 || all[len(all)-1].End <= r.at {
				all = append(all, session{Span: window.Span{Start: r.at}})
			}
			last := &all[len(all)-1]
			last.End, last.records = r.at+gap, append(last.records, r.number)
		}
		return all
	}
	return func(steps []step, say func(step, string)) {
		watermark := int64(math.MinInt64)
		var records []step
		var standing []window.Span
		give := func(s step, done session) {
			within := func(old window.Span) bool { return done.Start <= old.Start && old.End <= done.End }
			replaces := slices.DeleteFunc(slices.Clone(standing), func(old window.Span) bool { return !within(old) })
			slices.SortFunc(replaces, func(a, b window.Span) int { return int(a.Start - b.Start) })
			standing = append(slices.DeleteFunc(standing, within), done.Span)
			say(s, resultLine(done.Span, done.records, replaces))
		}
		for _, s := range steps {
			holds := func(one session) bool { return one.Start <= s.at && s.at < one.End && one.End+lateness > watermark }
			switch {
			case s.advance:
				for _, one := range group(records) {
					if watermark < one.End && one.End <= s.at {
						give(s, one)
					}
				}
				watermark = max(watermark, s.at)
			case s.at+lateness < watermark && !slices.ContainsFunc(group(records), holds):
				say(s, fmt.Sprint("late ", s.at, s.number, false))
			default:
				records = append(records, s)
				all := group(records)
				if own := all[slices.IndexFunc(all, holds)]; own.End <= watermark {
					give(s, own)
				}
			}
		}
	}
}
