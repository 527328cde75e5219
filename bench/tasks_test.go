package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/trial"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/coordinator"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

const operator = "work"

// BenchmarkTasks is one checkpoint of a job in one process, under one budget, in
// which each task has changed a thousand keys since the last.
func BenchmarkTasks(b *testing.B) {
	for _, tasks := range []int{1, 16, 128} {
		runIsolated(b, fmt.Sprint("tasks=", tasks), func(b *testing.B) { benchmarkTasks(b, tasks) })
	}
}

func benchmarkTasks(b *testing.B, tasks int) {
	ctx := b.Context()
	options := trial.Options(b.TempDir(), 0)
	options.Materialize.Every = time.Hour // so that the objects counted are the checkpoints' own
	job, err := cairn.OpenJob(ctx, options, cairn.JobOptions{Operators: []cairn.Operator{{Name: operator, Parallelism: tasks, Source: true}}})
	must(b, err)
	b.Cleanup(func() { must(b, job.Close()) })
	router, err := state.NewRouter(codec.Int, job.KeyGroups(), tasks)
	must(b, err)
	stores, values := make([]*cairn.Store, tasks), make([]*state.Value[int, int], tasks)
	for i := range stores {
		stores[i], err = job.OpenTask(ctx, cairn.TaskID{Operator: operator, Index: i})
		must(b, err)
		b.Cleanup(func() { must(b, stores[i].Close()) })
		values[i], err = state.NewValue(stores[i], "values", codec.Int, codec.Int)
		must(b, err)
	}

	before := job.Stats().Storage
	for round := 0; b.Loop(); round++ {
		b.StopTimer()
		for key := range 1000 * tasks {
			task, err := router.Task(key)
			if err == nil {
				err = values[task].Set(key, round)
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		b.StartTimer()
		pending, err := job.Checkpoint()
		must(b, err)
		for _, store := range stores {
			for cuts := []cairn.Trigger(nil); len(cuts) == 0; {
				<-store.Due()
				cuts, err = store.RunDue()
				must(b, err)
			}
		}
		_, err = pending.Wait(ctx)
		must(b, err)
	}
	b.ReportMetric(float64(job.Stats().Storage.Creates-before.Creates)/float64(b.N), "objects/op")
	reportPeakRSS(b, trial.PeakRSS())
}

// BenchmarkCoordinator is one checkpoint of simulated tasks, from its trigger to its
// commit, with storage in memory. Each task reports a new base and a new segment.
func BenchmarkCoordinator(b *testing.B) {
	for _, tasks := range []int{100, 1000, 10_000} {
		runIsolated(b, fmt.Sprint("tasks=", tasks), func(b *testing.B) { benchmarkCoordinator(b, tasks) })
	}
}

func benchmarkCoordinator(b *testing.B, tasks int) {
	ctx, store := b.Context(), storage.NewMemory()
	job, err := coordinator.Open(ctx, coordinator.Config{
		Storage: store, KeyGroups: 1 << 14, Operators: []checkpoint.Operator{{Name: operator, Parallelism: tasks, Source: true}},
	})
	must(b, err)
	defer job.Close()
	simulated := make([]simulatedTask, tasks)
	for i := range simulated {
		assignment, err := job.Assign(ctx, ref.TaskID{Operator: operator, Index: i})
		must(b, err)
		must(b, job.Connect(assignment.Task, assignment.Attempt, func(message.Command) {}))
		simulated[i] = simulatedTask{assignment: assignment, holder: registry.NewHolder(store, assignment.Attempt, assignment.State.Objects())}
	}

	b.ReportAllocs()
	reports := make([]message.Report, tasks)
	for b.Loop() {
		b.StopTimer()
		for i := range simulated {
			reports[i] = simulated[i].advance(b)
		}
		b.StartTimer()
		pending, err := job.Checkpoint()
		must(b, err)
		for _, report := range reports {
			report.Checkpoint = pending.ID()
			if err := job.Receive(report); err != nil {
				b.Fatal(err)
			}
		}
		_, err = pending.Wait(ctx)
		must(b, err)
	}
	heads, err := store.List(ctx, checkpoint.HeadPrefix)
	must(b, err)
	b.ReportMetric(float64(heads[len(heads)-1].Size), "head-B")
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*tasks), "ns/task")
	reportPeakRSS(b, trial.PeakRSS())
}

type simulatedTask struct {
	assignment message.Assignment
	holder     *registry.Holder
	rounds     uint64
	last       manifests.TaskState
}

// advance replaces the task's objects, and returns an acknowledgement that lacks only its ID.
func (t *simulatedTask) advance(b *testing.B) message.Report {
	put := func() ref.Object {
		object, err := t.holder.Put(b.Context(), strings.NewReader("x"), 1)
		if err != nil {
			b.Fatal(err)
		}
		return object
	}
	t.holder.Release(slices.Collect(t.last.Objects())...)
	t.rounds++
	groups, end := t.assignment.Groups(), ref.Position(t.rounds)
	t.last = manifests.TaskState{
		NextMaterialization: ref.MaterializationID(t.rounds + 1),
		Parts: []ref.Part{{
			Groups: groups,
			Base: &ref.Base{
				ID: ref.MaterializationID(t.rounds), Format: "simulated", End: end, Time: time.Now(),
				Files: []ref.File{{Name: "table", Object: put(), Groups: groups}},
			},
			Log: []ref.Segment{{Position: end, Object: put()}},
		}},
	}
	return message.Report{
		Kind: message.Acknowledge, Task: t.assignment.Task, Attempt: t.assignment.Attempt,
		State: new(t.last), Holdings: new(t.holder.Holdings()),
	}
}
