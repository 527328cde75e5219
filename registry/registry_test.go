package registry_test

import (
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The objects f and g are the first two uploads of the attempt writer.
const f, g = "data/5-1-0", "data/5-1-1"

var writer = ref.Attempt{Epoch: 5, Number: 1}

func named(names ...string) iter.Seq[ref.Object] {
	return func(yield func(ref.Object) bool) {
		for _, name := range names {
			if !yield(ref.Object{Name: name}) {
				return
			}
		}
	}
}

func holding(next uint64, names ...string) registry.Holdings {
	return registry.Holdings{Next: next, Held: names}
}

func newRegistry() *registry.Registry {
	r := registry.New(writer.Epoch)
	r.StartAttempt(writer, named())
	return r
}

// wantGarbage sweeps first, since a listing must never make a needed object garbage.
func wantGarbage(t *testing.T, r *registry.Registry, want ...string) {
	t.Helper()
	r.Sweep(f, g)
	if got := r.Garbage(); !slices.Equal(got, want) {
		t.Fatalf("garbage is %q, want %q", got, want)
	}
}

func TestAnObjectOutlivesOneOfTwoOverlappingCheckpoints(t *testing.T) {
	for _, order := range [][2]ref.CheckpointID{{1, 2}, {2, 1}} {
		r := newRegistry()
		for _, id := range order {
			r.Begin(id)
			r.Name(id, named(f))
		}
		r.EndAttempt(writer)
		r.Drop(order[0])
		wantGarbage(t, r, g)
		r.Drop(order[1])
		wantGarbage(t, r, f, g)
	}
}

func TestAHeldObjectOutlivesTheLastCheckpointThatNamesIt(t *testing.T) {
	r := newRegistry()
	r.Name(1, named(f))
	r.Release(writer, 2, holding(1, f)) // a stalled base means to reuse it
	r.Drop(1)
	wantGarbage(t, r)
	r.Release(writer, 3, holding(1))
	wantGarbage(t, r, f)
}

func TestAReleaseWaitsForAnEarlierCheckpointsAcknowledgement(t *testing.T) {
	r := newRegistry()
	r.Begin(1)
	r.Begin(2)
	r.Name(2, named(g))
	r.Release(writer, 2, holding(2, g)) // overtakes the report for 1, which names f
	wantGarbage(t, r)
	r.Name(1, named(f))
	r.Release(writer, 1, holding(0))
	r.Seal(1)
	wantGarbage(t, r)
	r.Drop(1)
	wantGarbage(t, r, f)
}

func TestAnOlderReportDoesNotUndoANewerOne(t *testing.T) {
	r := newRegistry()
	r.Release(writer, 2, holding(2, g))
	r.Release(writer, 1, holding(2, f))
	wantGarbage(t, r, f)
}

func TestAnUploadThatNoReportHeldIsDeletedWithoutASweep(t *testing.T) {
	r := newRegistry()
	r.Release(writer, 1, holding(2, g))
	if got := r.Garbage(); !slices.Equal(got, []string{f}) {
		t.Fatalf("garbage is %q, want only %s", got, f)
	}
}

func TestTheSweepTakesOnlyLeftovers(t *testing.T) {
	r := newRegistry()
	r.Name(1, named("data/4-1-0"))
	r.Sweep("data/4-1-0", "data/4-1-1", "data/5-2-0", "data/6-1-0", "data/notes.txt", "data/0001-01-01", "data/1-2-3-4", "1-1-1")
	wantGarbage(t, r, "data/4-1-1", "data/5-2-0")
}

func TestOnlyAFailedSavepointIsPurged(t *testing.T) {
	r := newRegistry()
	r.BeginSavepoint(1, "one-")
	r.BeginSavepoint(2, "two-")
	r.HandOver(1)
	if prefix, purge := r.Abandon(1); purge {
		t.Errorf("the user's files %q would be purged", prefix)
	}
	if prefix, purge := r.Abandon(2); !purge || prefix != "two-" {
		t.Errorf("Abandon = %q, %t", prefix, purge)
	}
}

func TestTheCollectorRetriesAndSweepsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := faultstore.New(storage.NewMemory())
		leave := func(name string) {
			if err := store.Create(t.Context(), name, strings.NewReader("x"), 1); err != nil {
				t.Fatal(err)
			}
		}
		collector := registry.NewCollector(store, newRegistry(), new(sync.Mutex))
		check := func(objects int, failing bool) {
			t.Helper()
			synctest.Wait()
			entries, err := store.List(t.Context(), "")
			if err != nil || len(entries) != objects || (collector.Err() != nil) != failing {
				t.Fatalf("stored: %v, %v; the collector says %v", entries, err, collector.Err())
			}
		}
		leave("data/4-1-0")
		store.Fail(faultstore.Delete, "")
		go collector.Run(t.Context())
		check(1, true)

		store.SetHook(nil)
		time.Sleep(time.Second)
		check(0, false)

		leave("data/4-1-1") // a former owner uploads late
		time.Sleep(time.Minute)
		check(0, false)
	})
}
