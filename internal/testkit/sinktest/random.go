package sinktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
)

const (
	partitions = 5
	steps      = 60
)

// Weather decides the fate of calls at random. Any goroutine may call it.
type Weather struct {
	calm   atomic.Bool
	mu     sync.Mutex
	random *rand.Rand
}

func (w *Weather) draw(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

// Call delays do, and now and then skips it or hides its success.
func (w *Weather) Call(ctx context.Context, do func() error) error {
	if w.calm.Load() {
		return do()
	}
	select {
	case <-time.After(time.Duration(w.draw(20)) * time.Millisecond):
	case <-ctx.Done():
		return ctx.Err()
	}
	switch w.draw(25) {
	case 0:
		return faultstore.ErrInjected
	case 1:
		_ = do()
		return faultstore.ErrInjected
	}
	return do()
}

// partition is a source of rows. Its state has every row that it has written, so
// the last checkpoint says exactly what the target must hold.
type partition struct {
	ID   int
	Rows []string
}

type randomRun struct {
	t       *testing.T
	random  *rand.Rand
	weather *Weather
	heads   *faultstore.Store
	job     *Job
	// sources has each writer's partitions, and finished the writers that take no more rows.
	sources  []*state.OperatorList[partition]
	finished map[int]bool
	serial   int
}

// Random runs jobs through crashes, takeovers, failovers, aborts, rescaling and
// late or lost messages, on a fake clock. Every row of the final state must be
// committed once, in its partition's order, and no other row at all.
func Random(t *testing.T, seeds uint64, newTarget func(*testing.T, *Weather) Target) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := Options()
				r := &randomRun{t: t, random: rand.New(rand.NewPCG(seed, 1)), weather: &Weather{random: rand.New(rand.NewPCG(seed, 2))}}
				r.heads = faultstore.New(options.Storage)
				options.Storage = r.heads
				r.adopt(Start(t, options, newTarget(t, r.weather), 1))
				for id := range partitions {
					Check(t, r.sources[0].Append(partition{ID: id}))
				}
				for !r.checkpoint() {
				}
				for range steps {
					r.write()
					r.step()
					time.Sleep(time.Duration(r.random.IntN(100)) * time.Millisecond)
				}
				r.verify()
			})
		})
	}
}

func (r *randomRun) adopt(job *Job) {
	r.job, r.sources, r.finished = job, make([]*state.OperatorList[partition], len(job.Stores)), map[int]bool{}
	job.SetTransit(func(ctx context.Context, _ int) error { return r.weather.Call(ctx, ctx.Err) })
	for i := range job.Stores {
		r.declare(i)
	}
}

func (r *randomRun) declare(writer int) {
	var err error
	r.sources[writer], err = state.NewSplitList(r.job.Stores[writer], "partitions", codec.JSON[partition]())
	Check(r.t, err)
	delete(r.finished, writer)
}

func (r *randomRun) write() {
	for writer, source := range r.sources {
		if r.finished[writer] {
			continue
		}
		own, err := source.Get()
		Check(r.t, err)
		for i, p := range own {
			for range r.random.IntN(3) {
				r.serial++
				row := fmt.Sprintf("%d:%d", p.ID, r.serial)
				own[i].Rows = append(own[i].Rows, row)
				r.job.Write(writer, row)
			}
		}
		Check(r.t, source.Set(own))
	}
}

// checkpoint lets rows come between the writers' cuts, and reports whether it completed.
func (r *randomRun) checkpoint() bool {
	cut := r.job.Trigger()
	for _, writer := range r.random.Perm(len(r.sources)) {
		cut.Reach(writer)
		r.write()
	}
	_, err := cut.Wait(r.t.Context())
	return err == nil
}

func (r *randomRun) step() {
	job := r.job
	writer, writers := r.random.IntN(len(r.sources)), 1+r.random.IntN(4)
	switch r.random.IntN(14) {
	case 0:
		r.adopt(job.Restart(writers))
	case 1: // the former owner runs on, unaware
		job.Trigger().Reach()
		r.adopt(Start(r.t, job.options, job.target, writers))
	case 2:
		job.FailOver(writer)
		r.declare(writer)
	case 3:
		job.FailOverCommitter()
	case 4:
		job.Abort()
	case 5: // it stays in flight, and the other writers never see it
		job.Trigger().Reach(writer)
	case 6: // it races with whatever comes next
		job.Trigger().Reach()
	case 7:
		_ = job.Stores[writer].Finish(r.t.Context()) // after a failure, later cuts take its rows
		r.finished[writer] = true
	case 8:
		job.LoseNotices.Toggle()
	case 9:
		r.checkpointWithUnknownOutcome()
	default:
		r.checkpoint()
	}
}

func (r *randomRun) checkpointWithUnknownOutcome() {
	r.heads.SetHook(func(_ context.Context, call faultstore.Call) error {
		if err := call.Do(); err != nil || !call.Is(faultstore.Create, checkpoint.HeadPrefix) {
			return err
		}
		return faultstore.ErrInjected
	})
	r.checkpoint()
	r.heads.SetHook(nil)
}

func (r *randomRun) verify() {
	r.weather.calm.Store(true)
	r.adopt(r.job.Restart(1))
	r.write()
	last, _ := r.job.Save(cairn.SavepointOptions{Stop: true})
	Check(r.t, r.job.Committer.Drain(r.t.Context(), last.Pending))
	time.Sleep(time.Minute) // for what former owners have under way

	final, err := r.sources[0].Get()
	Check(r.t, err)
	if len(final) != partitions {
		r.t.Fatalf("%d partitions are left", len(final))
	}
	committed := slices.Concat(r.job.target.Commits()...)
	for _, p := range final {
		got := slices.DeleteFunc(slices.Clone(committed), func(row string) bool { return !strings.HasPrefix(row, fmt.Sprint(p.ID, ":")) })
		if !slices.Equal(got, p.Rows) {
			r.t.Errorf("partition %d:\ncommitted %v\n    state %v", p.ID, got, p.Rows)
		}
	}
}
