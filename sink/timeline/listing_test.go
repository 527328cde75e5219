package timeline_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/timeline"
	"github.com/cairn-state/cairn/storage"
)

var must = sinktest.Check

// owner is the committer of one stream, and its one writer.
type owner struct {
	*timeline.Timeline
	t    *testing.T
	next sink.Instant
}

func handle(t *testing.T, store storage.Storage) *timeline.Timeline {
	line, err := timeline.New(store, timeline.Options{Keep: 2})
	must(t, err)
	return line
}

func newOwner(t *testing.T, store storage.Storage) *owner {
	o := &owner{Timeline: handle(t, store), t: t, next: sink.Instant{Stream: "s", Number: 1}}
	o.takeOver()
	return o
}

func (o *owner) takeOver() {
	o.next.Epoch += 7
	must(o.t, o.TakeOver(o.t.Context(), o.next))
}

func (o *owner) begin() sink.Identity {
	must(o.t, o.Begin(o.t.Context(), o.next))
	commit := sink.Identity{ID: o.next.String(), Instant: o.next, Owner: o.next.Epoch}
	o.next.Number++
	return commit
}

func (o *owner) commit(times int) {
	for range times {
		ctx := o.t.Context()
		must(o.t, errors.Join(o.Complete(ctx, o.begin(), nil), o.Rollback(ctx, o.next), o.Trim(ctx, o.next)))
	}
}

// slowLister lists as MinIO does: first the names, and then those that are still there.
type slowLister struct {
	storage.Storage
	meanwhile func()
}

func (s slowLister) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	before, beforeErr := s.Storage.List(ctx, prefix)
	s.meanwhile()
	after, err := s.Storage.List(ctx, prefix)
	return slices.DeleteFunc(after, func(e storage.Entry) bool { return !slices.Contains(before, e) }), errors.Join(beforeErr, err)
}

func TestAFormerOwnerIsFencedThoughListingsMissEveryOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, ctx := storage.NewMemory(), t.Context()
		live := newOwner(t, store)
		old := live.begin()
		live.takeOver()
		live.commit(1)
		former := handle(t, slowLister{store, func() { live.takeOver(); live.commit(1) }})
		for call, err := range map[string]error{
			"Complete": former.Complete(ctx, old, nil),
			"Abort":    former.Abort(ctx, old.Instant),
			"Rollback": former.Rollback(ctx, old.Instant),
			"Trim":     former.Trim(ctx, old.Instant),
			"TakeOver": former.TakeOver(ctx, old.Instant),
		} {
			if !errors.Is(err, cairn.ErrFenced) {
				t.Errorf("%s gave %v", call, err)
			}
		}
	})
}

func TestACancelledInstantNeverCompletesThoughListingsMissTheFloor(t *testing.T) {
	store, ctx := faultstore.New(storage.NewMemory()), t.Context()
	live := newOwner(t, store.Storage)
	pending := live.begin()
	pending.Inherited = true
	// While the completion is on its way, the instant is cancelled and trimmed, which frees the name.
	overtaken := false
	store.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create && !overtaken {
			live.commit(5)
			overtaken = true
			err := call.Do()
			store.SetHook(nil)
			return err
		}
		return call.Do()
	})
	store.Omit(func(name string) bool { return overtaken && !strings.HasSuffix(name, ".outcome") })
	if err := handle(t, store).Complete(ctx, pending, nil); !overtaken || !errors.Is(err, sink.ErrUnknownOutcome) {
		t.Fatalf("got %v", err)
	}
}

func TestATrimmedCommitIsKnownThoughListingsMissTheFloor(t *testing.T) {
	store, ctx := storage.NewMemory(), t.Context()
	live := newOwner(t, store)
	first := live.begin()
	must(t, live.Complete(ctx, first, nil))
	live.commit(5)
	reader := handle(t, slowLister{store, func() { live.commit(1) }})
	if entry, err := reader.Get(ctx, first.Instant); err != nil || entry.State != timeline.Trimmed {
		t.Errorf("the instant is %s: %v", entry.State, err)
	}
	must(t, reader.Complete(ctx, first, nil))
}

func TestACommitsWorkDoesNotGrowWithTheRecordsDeletedBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := faultstore.New(storage.NewMemory())
		// As on a versioned bucket, a listing pays for each name that has been deleted.
		var deleted, work atomic.Int64
		store.SetHook(func(_ context.Context, call faultstore.Call) error {
			if work.Inc(); call.Op == faultstore.Delete {
				deleted.Inc()
			} else if call.Op == faultstore.List {
				work.Add(deleted.Load())
			}
			return call.Do()
		})
		live := newOwner(t, store)
		workAfter := func(commits int) int64 {
			live.commit(commits)
			work.Store(0)
			live.commit(32)
			return work.Load()
		}
		if early, late := workAfter(20), workAfter(1000); late > early*5/4 {
			t.Errorf("32 commits cost %d at first, and %d after a thousand", early, late)
		}
	})
}

func TestWhatADeadWriterBeginsLateIsCancelledInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := storage.NewMemory()
		live := newOwner(t, store)
		live.commit(20)
		late := live.next
		live.next.Number++
		live.commit(1)
		must(t, live.Begin(t.Context(), late))
		time.Sleep(10 * time.Minute)
		live.next.Number++
		must(t, live.Rollback(t.Context(), live.next))
		if entry, err := live.Get(t.Context(), late); err != nil || entry.State != timeline.Cancelled {
			t.Errorf("the instant is %s: %v", entry.State, err)
		}
	})
}

// overwriter is a store that ignores the condition of a create.
type overwriter struct{ storage.Storage }

func (o overwriter) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	return errors.Join(o.Delete(ctx, name), o.Storage.Create(ctx, name, data, size))
}

func TestAStoreThatOverwritesIsRefused(t *testing.T) {
	line := handle(t, overwriter{storage.NewMemory()})
	for epoch := range ref.Epoch(2) {
		if err := line.TakeOver(t.Context(), sink.Instant{Stream: "s", Epoch: 1 + epoch}); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("takeover %d gave %v", epoch, err)
		}
	}
}

func TestAServerThatIgnoresIfNoneMatchIsRefused(t *testing.T) {
	proxy := s3test.New(t).Proxy(1)
	proxy.Set(s3test.Faults{StripIfNoneMatch: true})
	if err := handle(t, proxy.Store()).TakeOver(t.Context(), sink.Instant{Stream: "s", Epoch: 1}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestFormerOwnersOnS3AreFencedBesideALiveOne(t *testing.T) {
	store, ctx := s3test.New(t).Store(), t.Context()
	live := newOwner(t, store)
	old := live.begin()
	live.takeOver()
	live.commit(3)

	var stop atomic.Bool
	defer stop.Store(true)
	wrong := make(chan error, 1)
	go func(former *timeline.Timeline) {
		defer close(wrong)
		for once := true; once || !stop.Load(); once = false {
			entry, err := former.Get(ctx, old.Instant)
			if fenced := former.Complete(ctx, old, nil); err != nil || entry.State != timeline.Trimmed || !errors.Is(fenced, cairn.ErrFenced) {
				wrong <- fmt.Errorf("the instant is %s (%w), and completing it gave %w", entry.State, err, fenced)
				return
			}
		}
	}(handle(t, store))
	for range 6 {
		live.takeOver()
		live.commit(2)
	}
	stop.Store(true)
	must(t, <-wrong)
}
