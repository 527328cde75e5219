package flow_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("item %d is %v, want %v (%d items, want %d)", i, got[i], want[i], len(got), len(want))
		}
	}
	if n := min(len(got), len(want)); len(got) != len(want) {
		t.Fatalf("after %d items: got %.200v, want %.200v", n, got[n:], want[n:])
	}
}

func inMemory(location storage.Storage) cairn.Options {
	return cairn.Options{Storage: location, Delegate: memory.New(), Logger: quiet}
}

type event struct {
	Key string
	At  int64
}

func timeOf(e event) int64 { return e.At }

func byKey(s *flow.Stream[event]) flow.Keyed[string, event] {
	return flow.KeyBy(s, codec.String, func(e event) string { return e.Key })
}

// live is a source that waits for its records, with a channel for each partition. It cannot be read again.
func live(partitions ...chan event) flow.Source[event] {
	return flow.Source[event]{Partitions: len(partitions), Time: timeOf, Read: func(ctx context.Context, i int, _ int64, emit func(event, int64) error) error {
		for {
			select {
			case e, open := <-partitions[i]:
				if !open {
					return nil
				} else if err := emit(e, 0); err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}}
}

// endless is a source that has the given records, and then waits for ever.
func endless(events ...event) flow.Source[event] {
	source := flow.Slice(events, timeOf)
	read := source.Read
	source.Read = func(ctx context.Context, partition int, from int64, emit func(event, int64) error) error {
		if err := read(ctx, partition, from, emit); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	return source
}

// list gathers records for a test that reads them while the job runs.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func gather[T any](s *flow.Stream[T]) *list[T] {
	l := &list[T]{}
	s.Each(func(item T) error { l.add(item); return nil })
	return l
}

func (l *list[T]) add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// table is a sink's target that outlives its jobs.
type table struct {
	list[string]
	commits sync.Map
}

func (d *table) sink(name string) sink.Config[string] {
	return sink.Config[string]{Name: name, Codec: codec.String, Policy: sink.Policy{Logger: quiet}, Commit: func(_ context.Context, c sink.Commit[string]) error {
		if _, done := d.commits.LoadOrStore(c.ID, true); !done {
			d.add(c.Results...)
		}
		return nil
	}}
}

func (d *table) sorted() []string { return slices.Sorted(slices.Values(d.all())) }

// alarm is a stage that sets timers for each record, and emits each timer's key and time.
type alarm struct {
	timers []*state.Timers[string]
	set    func(timers []*state.Timers[string], e event) error
	emit   func(event) error
}

func alarms(in *flow.Stream[event], name string, set func([]*state.Timers[string], event) error) *flow.Stream[event] {
	return flow.Process(byKey(in), name, func(store *cairn.Store, emit func(event) error) (flow.Stage[string, event], error) {
		a := &alarm{set: set, emit: emit}
		for _, name := range []string{"first", "second"} {
			timers, err := state.NewEventTimers(store, name, codec.String)
			if err != nil {
				return nil, err
			}
			a.timers = append(a.timers, timers)
		}
		return a, nil
	})
}

func (a *alarm) Add(_ string, _ int64, e event) error { return a.set(a.timers, e) }

func (a *alarm) Advance(watermark int64) error {
	for _, timers := range a.timers {
		if err := timers.Advance(watermark, func(key string, at int64) error { return a.emit(event{key, at}) }); err != nil {
			return err
		}
	}
	return nil
}

// sighting is a record as a stage saw it.
type sighting struct {
	event
	at   int64
	late bool
}

type witness struct {
	watermark *int64
	emit      func(sighting) error
}

func witnesses(in *flow.Stream[event], name string) *flow.Stream[sighting] {
	one := flow.KeyBy(in, codec.Int, func(event) int { return 0 })
	return flow.Process(one, name, func(_ *cairn.Store, emit func(sighting) error) (flow.Stage[int, event], error) {
		return &witness{emit: emit}, nil
	})
}

func (w *witness) Add(_ int, at int64, e event) error {
	return w.emit(sighting{e, at, w.watermark != nil && at <= *w.watermark})
}

func (w *witness) Advance(watermark int64) error {
	w.watermark = &watermark
	return nil
}
