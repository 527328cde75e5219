package flow_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

func atItsTime(timers []*state.Timers[string], e event) error { return timers[0].Set(e.Key, e.At) }

func TestWhatATimerEmitsHasItsTimeAndIsNotLate(t *testing.T) {
	for _, parallelism := range []int{1, 3} {
		job := flow.Job{Parallelism: parallelism}
		events := flow.Read(&job, "in", flow.Slice([]event{{"a", 10}, {"b", 12}, {"c", 50}, {"past", 5}, {"d", 61}}, timeOf))
		seen := gather(witnesses(alarms(events, "alarms", func(timers []*state.Timers[string], e event) error {
			return cmp.Or(timers[0].Set(e.Key, e.At+20), timers[1].Set(e.Key, e.At+10))
		}), "witness"))
		check(t, job.Run(t.Context(), inMemory(storage.NewMemory())))
		onTime := func(key string, at int64) sighting { return sighting{event{key, at}, at, false} }
		same(t, seen.all(), onTime("a", 20), onTime("b", 22), onTime("a", 30), onTime("b", 32),
			sighting{event{"past", 25}, 50, false}, sighting{event{"past", 15}, 50, false},
			onTime("c", 60), onTime("c", 70), onTime("d", 71), onTime("d", 81))
	}
}

func TestARecordFromTheFarFutureMakesNoOtherLate(t *testing.T) {
	var job flow.Job
	future := time.Now().AddDate(1, 0, 0).UnixMilli()
	seen := gather(witnesses(flow.Read(&job, "in", flow.Slice([]event{{"a", 10}, {"b", future}, {"c", 11}, {"d", 9}}, timeOf)), "witness"))
	check(t, job.Run(t.Context(), inMemory(storage.NewMemory())))
	same(t, seen.all()[2:], sighting{event{"c", 11}, 11, false}, sighting{event{"d", 9}, 9, true})
}

func TestASilentPartitionHoldsEventTimeBackUntilItIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		busy, silent := make(chan event), make(chan event)
		source := live(busy, silent)
		source.Idle = time.Minute
		events := flow.Read(&job, "in", source)
		seen, fired := gather(witnesses(events, "witness")), gather(alarms(events, "alarms", atItsTime))
		options := inMemory(storage.NewMemory())
		options.Checkpoints.Every = time.Hour // so that nothing else wakes the job
		run, err := job.Start(t.Context(), options)
		check(t, err)

		silent <- event{"s", 1}
		busy <- event{"a", 10}
		busy <- event{"b", 20}
		time.Sleep(50 * time.Second)
		busy <- event{"c", 30}
		synctest.Wait()
		if len(seen.all()) != 4 || len(fired.all()) > 1 {
			t.Fatalf("before it is idle: seen %v, fired %v", seen.all(), fired.all())
		}
		time.Sleep(11 * time.Second)
		synctest.Wait()
		if !slices.Contains(fired.all(), event{"b", 20}) {
			t.Fatalf("once it is idle: fired %v", fired.all())
		}
		silent <- event{"s", 2}
		close(busy)
		close(silent)
		check(t, run.Wait())
		same(t, seen.all()[4:], sighting{event{"s", 2}, 2, true})
	})
}

func TestASourceWithoutTimesGoesByTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		in := make(chan event)
		source := live(in, make(chan event))
		source.Time = nil
		now := time.Now().UnixMilli()
		events := flow.Read(&job, "in", source)
		seen, fired := gather(witnesses(events, "witness")), gather(alarms(events, "alarms", atItsTime))
		ctx, cancel := context.WithCancel(t.Context())
		run, err := job.Start(ctx, inMemory(storage.NewMemory()))
		check(t, err)
		defer run.Wait() //nolint:errcheck // it is cancelled
		defer cancel()

		in <- event{"a", now + 5000}
		synctest.Wait()
		same(t, seen.all(), sighting{event{"a", now + 5000}, now, false})
		time.Sleep(7 * time.Second)
		same(t, fired.all(), event{"a", now + 5000})
	})
}

// reminder emits each key a minute after its record, by the clock.
type reminder struct {
	flow.StageFunc[string, event]
	timers *state.Timers[string]
	emit   func(event) error
}

func (r reminder) Tick(now int64) error {
	return r.timers.Advance(now, func(key string, at int64) error { return r.emit(event{key + " again", at}) })
}

func reminders(in *flow.Stream[event]) *flow.Stream[event] {
	return flow.Process(byKey(in), "reminders", func(store *cairn.Store, emit func(event) error) (flow.Stage[string, event], error) {
		timers, err := state.NewProcessingTimers(store, "timers", codec.String)
		return reminder{func(key string, at int64, e event) error { return cmp.Or(timers.Set(key, at+60_000), emit(e)) }, timers, emit}, err
	})
}

func TestProcessingTimersFireWhileTheInputIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		in, now := make(chan event), time.Now().UnixMilli()
		seen := gather(witnesses(reminders(flow.Read(&job, "in", live(in))), "witness"))
		options := inMemory(storage.NewMemory())
		options.Checkpoints.Every = time.Hour
		run, err := job.Start(t.Context(), options)
		check(t, err)
		in <- event{"a", now}
		time.Sleep(61 * time.Second)
		same(t, seen.all(), sighting{event{"a", now}, now, false}, sighting{event{"a again", now + 60_000}, now, false})
		close(in)
		check(t, run.Wait())
	})
}

func TestInATestTheClockFollowsTheRecords(t *testing.T) {
	var job flow.Job
	events := flow.Read(&job, "in", flow.Slice([]event{{"a", 0}, {"b", 59_999}, {"c", 60_000}, {"a", 3_600_000}}, timeOf))
	out := gather(reminders(events))
	firsts := gather(flow.Process(byKey(events), "firsts", func(store *cairn.Store, emit func(string) error) (flow.Stage[string, event], error) {
		seen, err := state.NewValue(store, "seen", codec.Int, codec.Bool, state.TTL{After: time.Minute})
		return flow.StageFunc[string, event](func(key string, _ int64, _ event) error {
			if _, found, err := seen.Get(0); found || err != nil {
				return err
			}
			return cmp.Or(seen.Set(0, true), emit(key))
		}), err
	}))
	check(t, job.Test(t.Context()))
	same(t, out.all(), event{"a", 0}, event{"b", 59_999}, event{"a again", 60_000}, event{"c", 60_000},
		event{"b again", 119_999}, event{"c again", 120_000}, event{"a", 3_600_000})
	same(t, firsts.all(), "a", "c", "a")
}

func TestAnEventTimeTTLRunsFromTheRecordWithoutTimers(t *testing.T) {
	var job flow.Job
	events := flow.Read(&job, "in", flow.Slice([]event{{"x", 0}, {"a", 5000}, {"x", 5999}, {"a", 5999}, {"y", 6001}, {"a", 6001}}, timeOf))
	firsts := gather(flow.Process(byKey(events), "firsts", func(store *cairn.Store, emit func(event) error) (flow.Stage[string, event], error) {
		seen, err := state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: time.Second, EventTime: true})
		return flow.StageFunc[string, event](func(key string, _ int64, e event) error {
			if _, found, err := seen.Get(key); found || err != nil {
				return err
			}
			return cmp.Or(seen.Set(key, true), emit(e))
		}), err
	}))
	check(t, job.Test(t.Context()))
	same(t, firsts.all(), event{"x", 0}, event{"a", 5000}, event{"x", 5999}, event{"y", 6001}, event{"a", 6001})
}

func TestACheckpointCompletesInABurstOfTimersAndARestoreGoesOnFromIt(t *testing.T) {
	const timers = 30_000
	var want []string
	for i := range timers {
		want = append(want, fmt.Sprintf("%05d at 100", i))
	}
	stored, rows := storage.NewMemory(), &table{}
	describe := func(job *flow.Job, onFire func()) {
		fired := alarms(flow.Read(job, "in", flow.Slice([]event{{"burst", 0}, {"", 200}}, timeOf)), "alarms", func(sets []*state.Timers[string], e event) (err error) {
			for i := 0; i < timers && e.Key == "burst" && err == nil; i++ {
				err = sets[0].Set(fmt.Sprintf("%05d", i), 100)
			}
			return err
		})
		fired.Each(func(event) error { onFire(); return nil })
		flow.Map(witnesses(fired, "witness"), func(s sighting) string {
			if s.late {
				return "late"
			}
			return fmt.Sprint(s.Key, " at ", s.at)
		}).ToSink(rows.sink("rows"))
	}
	synctest.Test(t, func(t *testing.T) {
		job := flow.Job{Parallelism: 1}
		describe(&job, func() { time.Sleep(time.Millisecond) })
		ctx, crash := context.WithTimeout(t.Context(), 15*time.Second)
		defer crash()
		if err := job.Run(ctx, inMemory(stored)); err == nil {
			t.Fatal("the burst was not interrupted")
		}
	})
	if n := len(rows.all()); n == 0 || n == timers {
		t.Fatalf("%d of %d results were committed during the burst", n, timers)
	}
	job := flow.Job{Parallelism: 3}
	describe(&job, func() {})
	check(t, job.Run(t.Context(), inMemory(stored)))
	same(t, rows.sorted(), want...)
}

func TestAPauseInABurstOfTimersDoesNotChangeWhichRecordsAreLate(t *testing.T) {
	const keys = 12_000
	var events []event
	for i := range keys {
		events = append(events, event{fmt.Sprint(i), 0})
	}
	events = append(events, event{"a", 10}, event{"a", 30}, event{"late", 15})
	synctest.Test(t, func(t *testing.T) {
		var job flow.Job
		job.Parallelism = 1
		late := &list[string]{}
		flow.Process(byKey(flow.Read(&job, "in", flow.Slice(events, timeOf))), "windows", func(store *cairn.Store, emit func(string) error) (flow.Stage[string, event], error) {
			return window.Collect(store, "w", codec.String, window.Tumbling(10*time.Millisecond), codec.Struct[event](),
				func(window.Result[string, []event]) error { return emit(strings.Repeat("x", 1<<10)) },
				func(l window.Late[string, event]) error { late.add(l.Key); return nil })
		}).ToSink((&table{}).sink("rows"))
		check(t, job.Run(t.Context(), inMemory(storage.NewMemory())))
		same(t, late.all(), "late")
	})
}

func TestTimersThatTheEndOfTheInputFiresMoveNoWatermarkFurtherOn(t *testing.T) {
	stored := storage.NewMemory()
	var firsts []event
	for _, events := range [][]event{{{"a", 0}, {"b", 10}}, {{"a", 0}, {"b", 10}, {"a", 20}}} {
		job := flow.Job{Parallelism: 1}
		in := flow.Read(&job, "in", flow.Slice(events, timeOf))
		far := alarms(in, "alarms", func(timers []*state.Timers[string], e event) error { return timers[0].Set("far", e.At+5000) })
		out := gather(flow.Join(byKey(in), byKey(far), "firsts", func(store *cairn.Store, emit func(event) error) (flow.JoinStage[string, event, event], error) {
			seen, err := state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: time.Second, EventTime: true})
			return both{flow.StageFunc[string, event](func(key string, _ int64, e event) error {
				if _, found, err := seen.Get(key); found || key == "far" || err != nil {
					return err
				}
				return cmp.Or(seen.Set(key, true), emit(e))
			})}, err
		}))
		check(t, job.Run(t.Context(), inMemory(stored)))
		firsts = append(firsts, out.all()...)
	}
	same(t, firsts, event{"a", 0}, event{"b", 10})
}
