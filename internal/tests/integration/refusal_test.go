package integration

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func errOf2[T, U any](_ T, _ U, err error) error { return err }

// loop runs body on each turn, and returns the first error.
func loop[T any](items iter.Seq2[T, error], body func() error) error {
	for _, err := range items {
		if err == nil {
			err = body()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// calls has every kind of call on every kind of state. Those that run the program's
// code call body there. Each state holds something.
type calls struct{ reads, writes map[string]func() error }

func everyCall(t *testing.T, store *cairn.Store, body func() error) calls {
	var bodyErr error
	sum := func(a, b int) int { bodyErr = body(); return a + b }
	andBody := func(err error) error {
		err, bodyErr = errors.Join(err, bodyErr), nil
		return err
	}
	n := codec.Int
	value, list := must(state.NewValue(store, "value", n, n)), must(state.NewList(store, "list", n, n))
	m, reducing := must(state.NewMap(store, "map", n, n, n)), must(state.NewReducing(store, "reducing", n, n, sum))
	aggregating := must(state.NewAggregating(store, "aggregating", n, n, state.Aggregator[int, int, int]{
		Add: sum, Merge: sum, Result: func(a int) int { return sum(a, 0) },
	}))
	event, processing := must(state.NewEventTimers(store, "event", n)), must(state.NewProcessingTimers(store, "processing", n))
	cell, split := must(state.NewCell(store, "cell", n)), must(state.NewSplitList(store, "split", n))
	union, broadcast := must(state.NewUnionList(store, "union", n)), must(state.NewBroadcastMap(store, "broadcast", n, n))
	out := must(sink.NewWriter(store, sink.Config[int]{Name: "out", Codec: n}))
	for key := range 3 {
		ok(t, errors.Join(value.Set(key, 1), list.Append(key, 1), m.Put(key, 1, 1), reducing.Add(key, 1), aggregating.Add(key, 1),
			event.Set(key, 1), processing.Set(key, 1), cell.Set(1), split.Append(1), union.Append(1), broadcast.Put(key, 1)))
	}
	fire := func(int, int64) error { return body() }
	return calls{
		reads: map[string]func() error{
			"declare":          func() error { return errOf(state.NewValue(store, "value", n, n)) },
			"value.Get":        func() error { return errOf2(value.Get(0)) },
			"value.All":        func() error { return loop(value.All(), body) },
			"value.Keys":       func() error { return loop(value.Keys(), body) },
			"value.Prefetch":   func() error { return value.Prefetch(0) },
			"list.All":         func() error { return loop(list.All(0), body) },
			"list.IsEmpty":     func() error { return errOf(list.IsEmpty(0)) },
			"map.Get":          func() error { return errOf2(m.Get(0, 1)) },
			"map.All":          func() error { return loop(m.All(0), body) },
			"aggregating.Get":  func() error { return andBody(errOf2(aggregating.Get(0))) },
			"timers.Next":      func() error { return errOf2(event.Next()) },
			"timers.Watermark": func() error { return errOf2(event.Watermark(0)) },
			"NextEventTimer":   func() error { return errOf2(state.NextEventTimer(store)) },
			"cell.Get":         func() error { return errOf2(cell.Get()) },
			"split.Get":        func() error { return errOf(split.Get()) },
			"broadcast.Get":    func() error { return errOf2(broadcast.Get(0)) },
			"broadcast.All":    func() error { return loop(broadcast.All(), body) },
			"RunDue":           func() error { return errOf(store.RunDue()) },
		},
		writes: map[string]func() error{
			"value.Set":          func() error { return value.Set(0, 2) },
			"value.Clear":        func() error { return value.Clear(9) },
			"value.Merge":        func() error { return andBody(value.Merge(sum, 0, 1)) },
			"list.Append":        func() error { return list.Append(0, 2) },
			"list.Set":           func() error { return list.Set(0, []int{1, 2}) },
			"list.Merge":         func() error { return list.Merge(0, 1) },
			"map.Put":            func() error { return m.Put(0, 2, 2) },
			"map.Delete":         func() error { return m.Delete(2, 1) },
			"map.DeleteRange":    func() error { return m.DeleteRange(2, state.From(0)) },
			"map.Merge":          func() error { return andBody(m.Merge(sum, 0, 1)) },
			"reducing.Add":       func() error { return andBody(reducing.Add(0, 1)) },
			"aggregating.Add":    func() error { return andBody(aggregating.Add(0, 1)) },
			"timers.Set":         func() error { return event.Set(0, 9) },
			"timers.Delete":      func() error { return event.Delete(2, 1) },
			"event.Advance":      func() error { return event.Advance(5, fire) },
			"processing.Advance": func() error { return processing.Advance(5, fire) },
			"AdvanceWatermark":   func() error { return state.AdvanceWatermark(store, 5) },
			"cell.Set":           func() error { return cell.Set(2) },
			"cell.Clear":         cell.Clear,
			"split.Set":          func() error { return split.Set([]int{2}) },
			"union.Append":       func() error { return union.Append(2) },
			"broadcast.Put":      func() error { return broadcast.Put(0, 2) },
			"broadcast.Delete":   func() error { return broadcast.Delete(1) },
			"broadcast.Clear":    broadcast.Clear,
			"Drop":               func() error { return state.Drop(store, "absent") },
			"sink.Add":           func() error { return out.Add(1) },
		},
	}
}

func want(t *testing.T, calls map[string]func() error, want error) {
	t.Helper()
	for name, call := range calls {
		if err := call(); !errors.Is(err, want) {
			t.Errorf("%s gave %v, want %v", name, err, want)
		}
	}
}

func TestWritesThatNoCheckpointCanHoldAreRefused(t *testing.T) {
	stop := cairn.SavepointOptions{Stop: true}
	for name, end := range map[string]func(*cluster, storage.Storage){
		"Finish": func(c *cluster, _ storage.Storage) { ok(c.t, c.tasks[0].Finish(c.t.Context())) },
		"a stop": func(c *cluster, destination storage.Storage) {
			completed(c.t, c.cutAt(must(c.Savepoint(c.t.Context(), destination, stop)), c.tasks...))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				full, empty := faultstore.New(storage.NewMemory()), storage.NewMemory()
				full.Fail(faultstore.Create, "")
				s.options.OpenLocation = func(_ context.Context, location string) (storage.Storage, error) {
					return map[string]storage.Storage{full.Location(): full, empty.Location(): empty}[location], nil
				}
				c := s.openCluster(1)
				all := everyCall(t, c.tasks[0].Store, nothing)

				says(t, errOf(c.cutAt(must(c.Savepoint(t.Context(), full, stop)), c.tasks...).Wait(t.Context())), "injected")
				c.commit("a=after a stop that failed")

				end(c, empty)
				synctest.Wait()
				want(t, all.writes, cairn.ErrStopped)
				want(t, all.reads, nil)
				ok(t, c.tasks[0].Err())
			})
		})
	}
}

func TestOperatorStatePastTheLimitIsRefused(t *testing.T) {
	s := newSite(t)
	store := s.open()
	rules, list := must(state.NewBroadcastMap(store, "rules", codec.Int, codec.Bytes)), must(state.NewSplitList(store, "list", codec.Bytes))
	cell, out := must(state.NewCell(store, "cell", codec.Bytes)), must(sink.NewWriter(store.Store, sink.Config[[]byte]{Name: "out", Codec: codec.Bytes}))
	large := make([]byte, 10<<20-100)
	ok(t, errors.Join(out.Add(large), list.Append(large)))
	for key := range 22 {
		ok(t, rules.Put(key, large))
	}
	want(t, map[string]func() error{
		"Put":    func() error { return rules.Put(-1, large) },
		"Append": func() error { return list.Append(large) },
		"Set":    func() error { return list.Set([][]byte{large, large}) },
		"cell":   func() error { return cell.Set(large) },
		"sink":   func() error { return out.Add(large) },
	}, cairn.ErrTooLarge)
	equal(t, "elements", len(must(list.Get())), 1)

	// What is replaced or removed makes room, and the full store can be checkpointed.
	ok(t, errors.Join(rules.Put(0, large), rules.Delete(1), cell.Set(large), state.Drop(store, "list"), rules.Put(1, large)))
	store.commit()
	ok(t, errors.Join(rules.Clear(), rules.Put(0, large)))
}

func TestAScaleInMayMergeOperatorStatePastTheLimit(t *testing.T) {
	s, large := newSite(t), make([]byte, 13<<20)
	run := func(parallelism int, each func(*state.OperatorList[[]byte])) {
		job := s.openJob(shape(parallelism))
		defer job.Close()
		stores := make([]*cairn.Store, parallelism)
		for i := range stores {
			stores[i] = must(job.OpenTask(t.Context(), opTask(i)))
			defer stores[i].Close()
			each(must(state.NewSplitList(stores[i], "list", codec.Bytes)))
		}
		pending := must(job.Checkpoint())
		for _, store := range stores {
			ok(t, errOf(store.RunDue()))
		}
		completed(t, pending)
	}
	run(2, func(list *state.OperatorList[[]byte]) { ok(t, list.Set(slices.Repeat([][]byte{large}, 10))) })
	run(1, func(list *state.OperatorList[[]byte]) { is(t, list.Append(nil), cairn.ErrTooLarge) })
	run(1, func(list *state.OperatorList[[]byte]) {
		equal(t, "elements", len(must(list.Get())), 20)
		ok(t, list.Set(nil))
	})
}

func TestEveryCallIsRefusedWhileAnotherGoroutineIsInOne(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store, resume := s.open(), make(chan struct{})
		all := everyCall(t, store.Store, nothing)
		slow := must(state.NewValue(store, "slow", codec.Int, codec.New("slow",
			func(dst []byte, _ int) ([]byte, error) { <-resume; return dst, nil },
			func([]byte) (int, error) { return 0, nil })))
		ended := make(chan error)
		go func() { ended <- slow.Set(1, 1) }()
		synctest.Wait()
		want(t, all.reads, cairn.ErrConcurrentUse)
		want(t, all.writes, cairn.ErrConcurrentUse)
		is(t, errOf(store.Checkpoint(t.Context())), cairn.ErrConcurrentUse)
		is(t, store.Finish(t.Context()), cairn.ErrConcurrentUse)
		close(resume)
		ok(t, <-ended)
		want(t, all.reads, nil)
		store.commit()
	})
}

func TestCallbacksAndLoopBodiesMayUseTheStore(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		body := func() error { return store.values.Set("a", "1") }
		all := everyCall(t, store.Store, body)
		state.BetweenTimers(store, body)
		want(t, all.reads, nil)
		want(t, all.writes, nil)

		func() {
			defer func() { equal(t, "the panic", recover(), any("in a loop")) }()
			_ = loop(store.values.All(), func() error { panic("in a loop") })
		}()
		ok(t, loop(store.values.All(), func() error { return errOf(store.Checkpoint(t.Context())) }))
		is(t, loop(store.values.All(), store.Close), cairn.ErrClosed)
	})
}

func TestConcurrentReadersNeverGetAnotherKeysValue(t *testing.T) {
	store := newSite(t).open()
	const keys = 100
	for i := range keys {
		store.set(fmt.Sprintf("%d=%d", i, i))
	}
	var readers sync.WaitGroup
	for reader := range 4 {
		readers.Go(func() {
			for i := range 100_000 {
				key := strconv.Itoa((reader + 7*i) % keys)
				value, _, err := store.values.Get(key)
				if err == nil && value != key || err != nil && !errors.Is(err, cairn.ErrConcurrentUse) {
					t.Errorf("key %s has %q, %v", key, value, err)
					return
				}
			}
		})
	}
	readers.Wait()
}

func TestAUnionListStaysAsItIs(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		union := func(task *kv) *state.OperatorList[int] { return must(state.NewUnionList(task, "union", codec.Int)) }
		wantAll := func(task *kv, elements ...int) {
			t.Helper()
			if got := must(union(task).Get()); !slices.Equal(slices.Sorted(slices.Values(got)), elements) {
				t.Fatalf("the union is %v, want %v", got, elements)
			}
		}
		run := func(parallelism int, use func(c *cluster)) {
			c := s.openCluster(parallelism)
			use(c)
			c.commit()
			c.close()
		}
		run(4, func(c *cluster) {
			for i, task := range c.tasks {
				ok(t, union(task).Append(min(i, 2)))
			}
		})
		for _, parallelism := range []int{4, 4, 7, 1, 3} {
			run(parallelism, func(c *cluster) {
				for _, task := range c.tasks[parallelism/3:] { // some do not even declare it
					wantAll(task, 0, 1, 2, 2)
				}
				c.commit()
				ok(t, errors.Join(c.Failover(opTask(0)), c.tasks[0].Close()))
				wantAll(c.start(0), 0, 1, 2, 2)
			})
		}
		run(2, func(c *cluster) { ok(t, errors.Join(union(c.tasks[0]).Append(2), union(c.tasks[1]).Append(3))) })
		for range 2 { // one task keeps a part, and the other still relies on it all
			run(2, func(c *cluster) {
				wantAll(c.tasks[1], 0, 1, 2, 2, 2, 3)
				ok(t, union(c.tasks[0]).Set([]int{1}))
			})
		}
		run(2, func(c *cluster) { ok(t, errors.Join(union(c.tasks[0]).Set([]int{5}), union(c.tasks[1]).Clear())) })
		run(1, func(c *cluster) { wantAll(c.tasks[0], 5) })
	})
}
