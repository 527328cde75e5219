package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Int("seeds", 0, "how many seeds to run, in place of the usual few")
	runFor    = flag.Duration("for", 0, "run one seed after another for this long")
)

// shownLines is how much of a failed run's trace is printed. All of it goes to a file.
const shownLines = 60

// run is one seed's test, with a trace of what happened. Any goroutine may call it.
type run struct {
	t    *testing.T
	seed uint64
	// workDir is empty when the run begins.
	workDir string

	mu     sync.Mutex
	trace  []traced
	events map[string]int
}

type traced struct {
	at      time.Time
	what    string
	details []any
}

func (r *run) log(what string, details ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trace = append(r.trace, traced{time.Now(), what, details})
}

// note logs an event and counts it.
func (r *run) note(event string, details ...any) {
	r.log(event, details...)
	r.count(event)
}

// count is for an event that is too frequent for the trace.
func (r *run) count(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events[event]++
}

// failf fails the test, and lets the caller go on.
func (r *run) failf(format string, args ...any) {
	r.t.Helper()
	r.log("FAILURE", fmt.Sprintf(format, args...))
	r.t.Errorf(format, args...)
}

// report prints the trace up to the first failure.
func (r *run) report(t *testing.T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lines []string
	for _, entry := range r.trace {
		at := fmt.Sprintf("%9.3f %s:", entry.at.Sub(r.trace[0].at).Seconds(), entry.what)
		if lines = append(lines, fmt.Sprintln(append([]any{at}, entry.details...)...)); entry.what == "FAILURE" {
			break
		}
	}
	t.Logf("the last events:\n%s", strings.Join(lines[max(0, len(lines)-shownLines):], ""))
	if file, err := os.CreateTemp("", "cairn-trace-*.txt"); err == nil { //nolint:usetesting // it must outlive the test
		defer file.Close()
		if _, err := file.WriteString(strings.Join(lines, "")); err == nil {
			t.Logf("all events are in %s", file.Name())
		}
	}
}

// forEachSeed plays the usual number of seeds, or those that the flags ask for,
// and stops at the first that fails. Each of the wanted events must happen in some. A seed does
// not fix the order of goroutines, so if a rare event has not, more seeds follow the usual ones.
func forEachSeed(t *testing.T, usual int, wanted []string, play func(*run)) {
	events, workDir, started := map[string]int{}, t.TempDir(), time.Now()
	missing := func(event string) bool { return events[event] == 0 }
	more := func(played int) bool {
		switch {
		case *seedCount != 0 || *runFor != 0:
			return (*seedCount == 0 || played < *seedCount) && (*runFor == 0 || time.Since(started) < *runFor)
		case underRace:
			return played < usual/5
		default:
			return played < usual || played < 6*usual && slices.ContainsFunc(wanted, missing)
		}
	}
	var r *run
	defer func() {
		if r != nil {
			r.report(t)
			t.Errorf("seed %d failed; to replay it:\n\tgo test ./internal/tests/simulation -run '^%s$' -seed %[1]d -seeds 1 -count 200 -failfast", r.seed, t.Name())
		}
	}()
	played := 0
	for ; more(played); played++ {
		r = &run{t: t, seed: *firstSeed + uint64(played), workDir: workDir, events: events}
		// With GODEBUG=tracebacklabels=1, the label shows in the stacks of a panic or a timeout.
		pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(r.seed)), func(context.Context) { play(r) })
		if must(t, os.RemoveAll(workDir)); t.Failed() {
			return
		}
		r = nil
	}

	var counts strings.Builder
	for _, event := range slices.Sorted(maps.Keys(events)) {
		fmt.Fprintf(&counts, "%9d %s\n", events[event], event)
	}
	t.Logf("%d seeds from %d passed in %s:\n%s", played, *firstSeed, time.Since(started).Round(time.Millisecond), &counts)
	for _, event := range wanted {
		if played >= usual && missing(event) {
			t.Errorf("this never happened: %s", event)
		}
	}
}

// dice is a source of random choices. Any goroutine may call it.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{random: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) percent(chance int) bool { return d.below(100) < chance }

func (d *dice) upTo(longest time.Duration) time.Duration {
	return time.Duration(1+d.below(int(longest/time.Millisecond))) * time.Millisecond
}

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }
