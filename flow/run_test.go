package flow_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

var errBad = errors.New("bad")

func stageOf(add func(e event, emit func(event) error) error) func(*cairn.Store, func(event) error) (flow.Stage[string, event], error) {
	return func(_ *cairn.Store, emit func(event) error) (flow.Stage[string, event], error) {
		return flow.StageFunc[string, event](func(_ string, _ int64, e event) error { return add(e, emit) }), nil
	}
}

func pass(e event, emit func(event) error) error { return emit(e) }

// both is a join that does the same with either input.
type both struct{ flow.Stage[string, event] }

func (b both) AddLeft(key string, at int64, e event) error  { return b.Add(key, at, e) }
func (b both) AddRight(key string, at int64, e event) error { return b.Add(key, at, e) }

func union(left, right *flow.Stream[event], add func(event, func(event) error) error) *flow.Stream[event] {
	return flow.Join(byKey(left), byKey(right), "union", func(store *cairn.Store, emit func(event) error) (flow.JoinStage[string, event, event], error) {
		stage, err := stageOf(add)(store, emit)
		return both{stage}, err
	})
}

func TestTheFirstErrorEndsTheRunWithItsRecord(t *testing.T) {
	culprit := event{"b", 2}
	for how, fail := range map[string]func() error{"bad": func() error { return errBad }, "panic: bad": func() error { panic("bad") }} {
		handle := func(e event, _ func(event) error) error {
			if e == culprit {
				return fail()
			}
			return nil
		}
		for where, describe := range map[string]func(*flow.Stream[event]){
			`source "in"`: func(s *flow.Stream[event]) { flow.FlatMap(s, handle) },
			"task stage":  func(s *flow.Stream[event]) { flow.Process(byKey(s), "stage", stageOf(handle)) },
			"task union":  func(s *flow.Stream[event]) { union(s.Filter(func(event) bool { return false }), s, handle) },
		} {
			job := flow.Job{Parallelism: 3}
			describe(flow.Read(&job, "in", endless(event{"a", 1}, culprit, event{"c", 3})))
			err := job.Run(t.Context(), inMemory(storage.NewMemory()))
			blamed, ok := errors.AsType[*flow.RecordError](err)
			if !ok || blamed.Record != culprit || blamed.At != 2 || how == "bad" && !errors.Is(err, errBad) {
				t.Fatalf("%s, %s: %v", how, where, err)
			}
			for _, want := range []string{how, where, "{Key:b At:2}"} {
				if !strings.Contains(err.Error(), want) {
					t.Errorf("%v: does not say %q", err, want)
				}
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	one := flow.Slice([]event{{"a", 1}}, timeOf)
	reading := func(read func() error) flow.Source[event] {
		return flow.Source[event]{Read: func(context.Context, int, int64, func(event, int64) error) error { return read() }}
	}
	for want, describe := range map[string]func(*flow.Job){
		"no source":                        func(*flow.Job) {},
		"needs a Read function":            func(j *flow.Job) { flow.Read(j, "in", flow.Source[event]{}) },
		`source "in": bad`:                 func(j *flow.Job) { flow.Read(j, "in", reading(func() error { return errBad })) },
		`source "in": panic: bad`:          func(j *flow.Job) { flow.Read(j, "in", reading(func() error { panic("bad") })) },
		"a source needs a name of its own": func(j *flow.Job) { flow.Read(j, "in", one); flow.Read(j, "in", one) },
		"a stage needs a name of its own":  func(j *flow.Job) { flow.Process(byKey(flow.Read(j, "in", one)), "", stageOf(pass)) },
		"two jobs":                         func(j *flow.Job) { union(flow.Read(&flow.Job{}, "in", one), flow.Read(j, "in", one), pass) },
		"runs once":                        func(j *flow.Job) { flow.Read(j, "in", one); check(t, j.Test(t.Context())) },
		"key groups":                       func(j *flow.Job) { j.Parallelism = 129; alarms(flow.Read(j, "in", one), "s", atItsTime) },
		`the keys of stage "s"`: func(j *flow.Job) {
			flow.Process(flow.KeyBy(flow.Read(j, "in", one), nil, func(e event) string { return e.Key }), "s", stageOf(pass))
		},
		"may emit only": func(j *flow.Job) {
			flow.Process(byKey(flow.Read(j, "in", one)), "s", func(_ *cairn.Store, emit func(event) error) (flow.Stage[string, event], error) {
				return nil, emit(event{})
			})
		},
	} {
		var job flow.Job
		describe(&job)
		if err := job.Test(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAChangedJobResumesOrIsRefused(t *testing.T) {
	stored, rows := storage.NewMemory(), &table{}
	run := func(job flow.Job, stage string, partitions ...[]event) error {
		source := flow.Source[event]{Partitions: len(partitions), Time: timeOf, Read: func(ctx context.Context, p int, from int64, emit func(event, int64) error) error {
			return flow.Slice(partitions[p], nil).Read(ctx, 0, from, emit)
		}}
		flow.Map(alarms(flow.Read(&job, "in", source), stage, atItsTime), func(e event) string { return e.Key }).ToSink(rows.sink("keys"))
		return job.Run(t.Context(), inMemory(stored))
	}
	first, second := []event{{"a", 1}, {"b", 2}}, []event{{"c", 3}}
	check(t, run(flow.Job{}, "old", first[:1]))
	check(t, run(flow.Job{}, "old", first, second))
	for want, err := range map[string]error{
		"has 1 partitions, but its state has 2": run(flow.Job{}, "old", first),
		"made from another input":               run(flow.Job{}, "old", first[:1], second),
		`"old"`:                                 run(flow.Job{}, "new", first, second),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	check(t, run(flow.Job{Drop: []string{"old"}}, "new", first, append(second, event{"d", 4})))
	same(t, rows.sorted(), "a", "b", "c", "d")
}

func TestARenamedSourceIsNotReadAgainUnasked(t *testing.T) {
	stored := storage.NewMemory()
	run := func(job flow.Job, name string) error {
		flow.Read(&job, name, flow.Slice([]event{{"a", 1}}, timeOf))
		return job.Run(t.Context(), inMemory(stored))
	}
	check(t, run(flow.Job{}, "old"))
	if err := run(flow.Job{}, "new"); !errors.Is(err, cairn.ErrIncompatible) {
		t.Errorf("got %v", err)
	}
	check(t, run(flow.Job{Drop: []string{"old"}}, "new"))
	check(t, run(flow.Job{}, "new"))
}

func TestASourceThatIgnoresItsContextDoesNotHoldAnErrorBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		stuck := make(chan error)
		defer close(stuck)
		flow.Read(&job, "in", flow.Source[event]{Read: func(_ context.Context, _ int, _ int64, emit func(event, int64) error) error {
			return cmp.Or(emit(event{}, 1), <-stuck)
		}}).Each(func(event) error { return errBad })
		if err := job.Run(t.Context(), inMemory(storage.NewMemory())); !errors.Is(err, errBad) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAStopClosesNoWindowAndAFailedOneLeavesTheJobRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows, events := &table{}, []event{{"a", 0}, {"b", 20}}
		start := func(source flow.Source[event], from cairn.Start) *flow.Run {
			job := flow.Job{Parallelism: 2}
			fired := alarms(flow.Read(&job, "in", source), "alarms", func(timers []*state.Timers[string], e event) error { return timers[0].Set(e.Key, e.At+10) })
			flow.Map(fired, func(e event) string { return e.Key }).ToSink(rows.sink("keys"))
			options := inMemory(storage.NewMemory())
			options.Start, options.Checkpoints.Every = from, time.Hour
			run, err := job.Start(t.Context(), options)
			check(t, err)
			synctest.Wait()
			return run
		}
		run := start(endless(events...), cairn.Start{})
		broken, copied, stopped := faultstore.New(storage.NewMemory()), storage.NewMemory(), storage.NewMemory()
		broken.Fail(faultstore.Create, "")
		if _, err := run.Savepoint(t.Context(), broken, cairn.SavepointOptions{Stop: true}); err == nil {
			t.Fatal("a stop succeeded without its savepoint")
		}
		_, err := run.Savepoint(t.Context(), copied, cairn.SavepointOptions{})
		check(t, err)
		same(t, rows.sorted())
		_, err = run.Savepoint(t.Context(), stopped, cairn.SavepointOptions{Stop: true})
		check(t, cmp.Or(err, run.Wait()))
		same(t, rows.sorted(), "a")
		if _, err := run.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{}); err == nil {
			t.Error("a savepoint succeeded after the end")
		}

		check(t, start(flow.Slice(events, timeOf), cairn.Start{Savepoint: stopped}).Wait())
		same(t, rows.sorted(), "a", "b")
	})
}

func TestTheRunEndsWhenItIsFencedOrASinkGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := storage.NewMemory()
		start := func(config sink.Config[string]) *flow.Run {
			var job flow.Job
			flow.Map(flow.Read(&job, "in", endless(event{"a", 1})), func(e event) string { return e.Key }).ToSink(config)
			run, err := job.Start(t.Context(), inMemory(stored))
			check(t, err)
			return run
		}
		failing := new(table).sink("keys")
		failing.Commit = func(context.Context, sink.Commit[string]) error { return errBad }
		former, later := start(new(table).sink("keys")), start(failing)
		if err := former.Wait(); !errors.Is(err, cairn.ErrFenced) {
			t.Errorf("the former owner: %v", err)
		}
		if err := later.Wait(); !errors.Is(err, errBad) {
			t.Errorf("the failing sink: %v", err)
		}
	})
}

// counter is a source of so many records.
func counter(records int64, read *atomic.Int64) flow.Source[event] {
	return flow.Source[event]{Time: timeOf, Read: func(_ context.Context, _ int, from int64, emit func(event, int64) error) (err error) {
		for i := from; i != records && err == nil; i++ {
			read.Inc()
			err = emit(event{fmt.Sprint(i % 10), i}, i+1)
		}
		return err
	}}
}

func TestAStuckStageHoldsTheSourceBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		var read atomic.Int64
		release := make(chan error)
		passed := flow.Process(byKey(flow.Read(&job, "in", counter(500_000, &read))), "first", stageOf(pass))
		flow.Process(byKey(passed), "second", stageOf(func(e event, _ func(event) error) error {
			if e.At == 100_000 {
				return <-release
			}
			return nil
		}))
		run, err := job.Start(t.Context(), inMemory(storage.NewMemory()))
		check(t, err)
		synctest.Wait()
		if ahead := read.Load() - 100_000; ahead < 0 || ahead > 30_000 {
			t.Errorf("the source is %d records ahead", ahead)
		}
		release <- errBad
		if err := run.Wait(); !errors.Is(err, errBad) {
			t.Error(err)
		}
	})
}

func TestLargeOutputBringsOnCheckpointsAndASlowSinkHoldsTheJobBack(t *testing.T) {
	const records = 1000
	for name, stage := range map[string]func(*flow.Stream[event]) *flow.Stream[event]{
		"records": func(in *flow.Stream[event]) *flow.Stream[event] {
			return flow.Process(byKey(in), "pass", stageOf(pass))
		},
		"timers": func(in *flow.Stream[event]) *flow.Stream[event] {
			return alarms(in, "alarms", func(timers []*state.Timers[string], e event) error { return timers[0].Set(e.Key, records+e.At) })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var job flow.Job
			var made, committed atomic.Int64
			large, release, ended := strings.Repeat("x", 64<<10), make(chan struct{}), make(chan error)
			events := stage(flow.Read(&job, "in", counter(records, new(atomic.Int64))))
			flow.Map(events, func(event) string { made.Inc(); return large }).ToSink(sink.Config[string]{
				Name: "large", Codec: codec.String, Commit: func(_ context.Context, c sink.Commit[string]) error {
					<-release
					committed.Add(int64(len(c.Results)))
					return nil
				},
			})
			go func() {
				if job.Parallelism = 1; name == "timers" {
					ended <- job.Test(t.Context()) // which has no periodic checkpoints to help it on
				} else {
					ended <- job.Run(t.Context(), inMemory(storage.NewMemory()))
				}
			}()
			synctest.Wait()
			if made.Load() > records*9/10 {
				t.Errorf("%s: %d of %d results were made before the first commit", name, made.Load(), records)
			}
			close(release)
			if err := <-ended; err != nil || committed.Load() != records {
				t.Errorf("%s: %d results, %v", name, committed.Load(), err)
			}
		})
	}
}

func TestOneRecordMayBecomeMoreThanARoundHolds(t *testing.T) {
	const copies = 300_000
	job := flow.Job{Parallelism: 2}
	var made, arrived, mostBetween atomic.Int64
	many := flow.Process(byKey(flow.Read(&job, "in", flow.Slice([]event{{"a", 1}}, timeOf))), "many", stageOf(func(e event, emit func(event) error) (err error) {
		for i := 0; i < copies && err == nil; i++ {
			mostBetween.Store(max(mostBetween.Load(), made.Inc()-arrived.Load()))
			err = emit(e)
		}
		return err
	}))
	// The join reads both the stage and one after it, and so would deadlock if it waited for either first.
	passed := flow.Process(byKey(many), "pass", stageOf(func(e event, emit func(event) error) error { arrived.Inc(); return emit(e) }))
	var joined atomic.Int64
	union(many, passed, func(event, func(event) error) error { joined.Inc(); return nil })
	check(t, job.Run(t.Context(), inMemory(storage.NewMemory())))
	if joined.Load() != 2*copies || mostBetween.Load() == copies {
		t.Errorf("%d records arrived, and up to %d were held between two stages", joined.Load(), mostBetween.Load())
	}
}
