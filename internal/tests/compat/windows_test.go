package compat

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

// The windowed job's records are their numbers. Its fixtures were stopped after windowedStop of them.
const windowedRecords, windowedStop = 400, 200

// windowedTime is out of order, by more than the source allows for. The pauses end sessions.
func windowedTime(record int64) int64 { return record + record/30*12 - record*7%11 }

// windowed is a job with every kind of window and join, and the lines that it has put out.
type windowed struct {
	flow.Job
	// atStop is closed when the last record before the stop has been read.
	atStop chan struct{}

	mu    sync.Mutex
	lines []string
}

func sayAs[T any](w *windowed, name string) func(T) error {
	return func(what T) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lines = append(w.lines, fmt.Sprintln(name, what))
		return nil
	}
}

// newWindowed returns a job that reads so many records, and waits if those are not all.
func newWindowed(records int64, parallelism int) *windowed {
	w := &windowed{Job: flow.Job{Parallelism: parallelism}, atStop: make(chan struct{})}
	in := flow.Read(&w.Job, "numbers", flow.Source[int64]{
		Time: windowedTime, Disorder: 2 * time.Millisecond,
		Read: func(ctx context.Context, _ int, from int64, emit func(int64, int64) error) error {
			for record := from; record < records; record++ {
				if err := emit(record, record+1); err != nil {
					return err
				}
			}
			if records < windowedRecords {
				<-ctx.Done()
			}
			return ctx.Err()
		},
	})
	in.Filter(func(record int64) bool { return record == windowedStop-1 }).Each(func(int64) error { close(w.atStop); return nil })
	keyed := func(s *flow.Stream[int64]) flow.Keyed[int64, int64] {
		return flow.KeyBy(s, codec.Int64, func(record int64) int64 { return record % 3 })
	}
	w.addWindows(keyed(in))
	w.addJoins(keyed(in.Filter(func(r int64) bool { return r%4 != 0 })), keyed(in.Filter(func(r int64) bool { return r%4 == 0 })))
	return w
}

func (w *windowed) addWindows(in flow.Keyed[int64, int64]) {
	const ms = time.Millisecond
	sum := func(a, b int64) int64 { return a + b }
	for name, shape := range map[string]window.Shape{
		"tumbling": window.Tumbling(25 * ms).AllowLateness(20 * ms), "sliding": window.Sliding(60*ms, 7*ms).AllowLateness(3 * ms),
		"sessions": window.Sessions(9 * ms).AllowLateness(40 * ms),
	} {
		late := sayAs[window.Late[int64, int64]](w, name+" late")
		flow.Process(in, name+"-reduced", func(store *cairn.Store, _ func(bool) error) (flow.Stage[int64, int64], error) {
			return window.Reduce(store, "w", codec.Int64, shape, codec.Int64, sum, sayAs[window.Result[int64, int64]](w, name), late)
		})
		flow.Process(in, name+"-collected", func(store *cairn.Store, _ func(bool) error) (flow.Stage[int64, int64], error) {
			return window.Collect(store, "w", codec.Int64, shape, codec.Int64, func(r window.Result[int64, []int64]) error {
				slices.Sort(r.Value)
				return sayAs[window.Result[int64, []int64]](w, name)(r)
			}, late)
		})
	}
	flow.Process(in, "unmerged", func(store *cairn.Store, _ func(bool) error) (flow.Stage[int64, int64], error) {
		summing := state.Aggregator[int64, int64, int64]{Add: sum, Result: func(total int64) int64 { return total }}
		return window.Aggregate(store, "w", codec.Int64, window.Sliding(30*ms, 10*ms), codec.Int64, summing,
			sayAs[window.Result[int64, int64]](w, "unmerged"), sayAs[window.Late[int64, int64]](w, "unmerged late"))
	})
}

func (w *windowed) addJoins(left, right flow.Keyed[int64, int64]) {
	const ms = time.Millisecond
	side := func(outer bool) window.Side[int64, int64] {
		return window.Side[int64, int64]{Records: codec.Int64, Late: sayAs[window.Late[int64, int64]](w, "join late"), Outer: outer}
	}
	type stage = flow.JoinStage[int64, int64, int64]
	for name, reach := range map[string]time.Duration{"outer": 4 * ms, "inner": 70 * ms} {
		flow.Join(left, right, name, func(store *cairn.Store, _ func(bool) error) (stage, error) {
			return window.NewIntervalJoin(store, "j", codec.Int64, window.Between(-reach, reach).AllowLateness(5*ms),
				side(name == "outer"), side(name == "outer"), sayAs[window.Joined[int64, int64, int64]](w, name))
		})
	}
	flow.Join(left, right, "table", func(store *cairn.Store, _ func(bool) error) (stage, error) {
		j, err := window.NewTableJoin(store, "j", codec.Int64, 5*ms, side(true), side(false), sayAs[window.Joined[int64, int64, int64]](w, "table"))
		return removingJoin{j}, err
	})
}

// removingJoin takes some rows for removals.
type removingJoin struct {
	*window.TableJoin[int64, int64, int64]
}

func (j removingJoin) AddRight(key, at, row int64) error {
	if row%7 == 0 {
		return j.RemoveRight(key, at)
	}
	return j.TableJoin.AddRight(key, at, row)
}

func inMemory() cairn.Options {
	return cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()}
}

func writeWindowed(t *testing.T, root string) {
	job, options := newWindowed(windowedStop, 2), inMemory()
	options.KeyGroups = 4
	run := must(job.Start(t.Context(), options))
	<-job.atStop
	must(run.Savepoint(t.Context(), must(storage.NewDir(filepath.Join(root, "windowed"))), cairn.SavepointOptions{Canonical: true, Stop: true}))
	specimen.Do(run.Wait())
	slices.Sort(job.lines)
	specimen.Do(os.WriteFile(filepath.Join(root, "windowed.txt"), []byte(strings.Join(job.lines, "")), 0o644))
}

func TestAWindowedJobThatAnyReleaseStoppedGoesOnExactly(t *testing.T) {
	if *add != "" {
		writeWindowed(t, filepath.Join("testdata", *add))
	}
	whole := newWindowed(windowedRecords, 1)
	specimen.Do(whole.Test(t.Context()))
	slices.Sort(whole.lines)
	releases := must(filepath.Glob(filepath.Join("testdata", "v*", "windowed")))
	if len(releases) == 0 {
		t.Fatal("there are no fixtures")
	}
	present := t.TempDir()
	writeWindowed(t, present)
	for _, dir := range append(releases, filepath.Join(present, "windowed")) {
		job, options := newWindowed(windowedRecords, 3), inMemory()
		options.Start.Savepoint = read(dir).store(t)
		specimen.Do(job.Run(t.Context(), options))
		before := slices.Collect(strings.Lines(string(must(os.ReadFile(dir + ".txt")))))
		if got := slices.Sorted(slices.Values(append(job.lines, before...))); len(before) < len(got)/3 || !slices.Equal(got, whole.lines) {
			t.Errorf("%s: %d lines before the stop and %d after it are not the %d of one run", dir, len(before), len(job.lines), len(whole.lines))
		}
	}
}
