package changelog_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
}

// holdUploads makes each upload of a segment wait for its outcome.
func (f *fixture) holdUploads() chan<- error {
	outcomes := make(chan error)
	f.bucket.faults.SetHook(func(ctx context.Context, call faultstore.Call) error {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
			return call.Do()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return outcomes
}

func positions(part ref.Part) (all []ref.Position) {
	for _, s := range part.Log {
		all = append(all, s.Position)
	}
	return all
}

func TestFailedUploadLeavesNoGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup{}.open(t)
		f.bucket.faults.Fail(faultstore.Create, "")
		f.put(keyOf(values, 1), "one")
		_, err := f.cut().Wait(t.Context())
		wantError(t, err, faultstore.ErrInjected)
		wantError(t, f.Stats().UploadErr, faultstore.ErrInjected)

		f.bucket.faults.SetHook(nil)
		f.put(keyOf(values, 2), "two")
		start := time.Now()
		parts := f.checkpoint()
		if waited := time.Since(start); waited != 0 || f.Stats().UploadErr != nil {
			t.Errorf("the cut waited %v for a retry, and left %v", waited, f.Stats().UploadErr)
		}
		restored := f.reopen(parts)
		restored.expect(keyOf(values, 1), "one")
		restored.expect(keyOf(values, 2), "two")
	})
}

func TestCutOutlivesARetryThatBeganBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup{}.open(t)
		outcomes := f.holdUploads()
		f.put(keyOf(values, 1), "one")
		f.cut()
		outcomes <- faultstore.ErrInjected
		time.Sleep(time.Minute) // a retry starts, and is held

		second := f.cut()
		outcomes <- faultstore.ErrInjected
		outcomes <- io.ErrClosedPipe
		_, err := second.Wait(t.Context())
		wantError(t, err, io.ErrClosedPipe)
	})
}

func TestAdoptChangesOnlyLaterCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup{}.open(t)
		f.put(keyOf(values, 1), "one")
		f.checkpoint()
		f.put(keyOf(values, 2), "two")
		outcomes := f.holdUploads()
		earlier := f.cut()
		synctest.Wait()
		f.bucket.faults.SetHook(nil)
		base := f.base()
		f.Adopt(base)

		later := f.cut()
		parts, err := later.Wait(t.Context())
		must(t, err)
		if id, ok := later.Base(); !ok || id != base.ID || len(parts[0].Log) != 0 || parts[0].End() != 2 {
			t.Errorf("the later cut names base %v (%v) and %+v", id, ok, parts)
		}
		outcomes <- nil
		parts, err = earlier.Wait(t.Context())
		must(t, err)
		if _, ok := earlier.Base(); ok || parts[0].Base != nil || !slices.Equal(positions(parts[0]), []ref.Position{0, 1}) {
			t.Errorf("the earlier cut names %+v", parts)
		}
		synctest.Wait()
		for object := range parts[0].Objects() {
			if n := f.bucket.releases(object); n != 1 {
				t.Errorf("%s was released %d times", object.Name, n)
			}
		}
	})
}

func TestBaseEndsRetriesAndFreesMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup{}.open(t)
		f.bucket.faults.Fail(faultstore.Create, "")
		f.put(keyOf(values, 1), "one")
		_, err := f.cut().Wait(t.Context())
		wantError(t, err, faultstore.ErrInjected)
		f.bucket.faults.SetHook(nil)
		f.Adopt(f.base())
		uploads := f.bucket.names
		time.Sleep(time.Hour)
		if stats := f.Stats(); f.bucket.names != uploads || stats.UploadErr != nil || stats.LogSegments != 0 || stats.Unmaterialized {
			t.Errorf("%d more uploads, and %+v", f.bucket.names-uploads, stats)
		}
	})
}

func TestScalingInNumbersEachLogOnItsOwn(t *testing.T) {
	shared := newBucket()
	low := setup{bucket: shared, groups: ref.Range{End: 1}}.open(t)
	for range 3 {
		low.put(keyOf(values, 0), "low")
		low.checkpoint()
	}
	high := setup{bucket: shared, groups: ref.Range{Start: 2, End: 4}}.open(t)
	high.put(keyOf(values, 2), "high")
	high.cut()
	high.Adopt(high.base())
	inherited := append(high.checkpoint(), low.checkpoint()...)

	f := setup{bucket: shared, parts: inherited}.open(t)
	f.put(keyOf(values, 1), "between")
	cut := f.cut()
	parts, err := cut.Wait(t.Context())
	must(t, err)
	for i, want := range [][]ref.Position{{0, 1, 2, 3}, {0}, {1}} {
		if got := positions(parts[i]); !slices.Equal(got, want) {
			t.Errorf("part %v has positions %v, want %v", parts[i].Groups, got, want)
		}
	}
	if _, adopted := cut.Base(); adopted || f.Stats().LogSegments != 4 {
		t.Errorf("adopted is %v, with %+v", adopted, f.Stats())
	}
	f.reopen(parts).expect(keyOf(values, 1), "between")

	base := f.base()
	f.Adopt(base)
	if base.End != 4 || len(f.checkpoint()) != 1 {
		t.Errorf("the base ends at %d, in %d parts", base.End, len(f.checkpoint()))
	}
	for _, part := range parts {
		for object := range part.Objects() {
			if n := shared.releases(object); n != 1 {
				t.Errorf("%s was released %d times", object.Name, n)
			}
		}
	}
}

func TestAdoptKeepsReusedFiles(t *testing.T) {
	f := setup{}.open(t)
	kept, dropped := ref.File{Object: ref.Object{Name: "kept"}}, ref.File{Object: ref.Object{Name: "dropped"}}
	f.Adopt(ref.Base{ID: 1, Files: []ref.File{kept, dropped}})
	f.Adopt(ref.Base{ID: 2, Files: []ref.File{kept}})
	f.Adopt(ref.Base{ID: 3, End: 9})
	if id, _ := f.cut().Base(); id != 2 || f.bucket.releases(kept.Object) != 0 || f.bucket.releases(dropped.Object) != 1 {
		t.Errorf("base %d, with releases %v", id, f.bucket.released)
	}
}

func TestIdleCutUploadsNothing(t *testing.T) {
	seals := 0
	f := setup{adjust: func(c *changelog.Config) { c.OnSeal = func() { seals++ } }}.open(t)
	f.put(keyOf(values, 1), "cancelled")
	must(t, f.Delete(keyOf(values, 1)))
	if stats := f.stats(); seals != 0 || stats.Unmaterialized {
		t.Errorf("%d seals, and %+v", seals, stats)
	}
	for range 1000 {
		f.put(keyOf(values, 1), "rewritten")
	}
	f.checkpoint()
	if stats := f.stats(); seals != 1 || !stats.Unmaterialized || stats.LogBytes > 100 {
		t.Errorf("%d seals, and %+v", seals, stats)
	}
}

// spyDelegate counts open snapshots, and can hold Apply back or fail calls.
type spyDelegate struct {
	statebackend.Delegate
	applying  chan error
	applyTime time.Duration
	snapshots atomic.Int32
	reads     atomic.Int32
	readErr   error
}

func (d *spyDelegate) install(c *changelog.Config) { d.Delegate, c.Delegate = c.Delegate, d }

func (d *spyDelegate) Apply(batch statebackend.Batch) error {
	if d.applying != nil {
		if err := <-d.applying; err != nil {
			return err
		}
	}
	time.Sleep(d.applyTime) // on synctest's clock
	return d.Delegate.Apply(batch)
}

func (d *spyDelegate) Snapshot() (statebackend.Snapshot, error) {
	snapshot, err := d.Delegate.Snapshot()
	d.snapshots.Inc()
	return spySnapshot{snapshot, d}, err
}

func (d *spyDelegate) NewReader() statebackend.Reader { return spyReader{d.Delegate.NewReader(), d} }

type spySnapshot struct {
	statebackend.Snapshot
	spy *spyDelegate
}

func (s spySnapshot) Close() error {
	s.spy.snapshots.Dec()
	return s.Snapshot.Close()
}

type spyReader struct {
	statebackend.Reader
	spy *spyDelegate
}

func (r spyReader) Get(key []byte) ([]byte, bool, error) {
	if r.spy.reads.Inc(); r.spy.readErr != nil {
		return nil, false, r.spy.readErr
	}
	return r.Reader.Get(key)
}

// Scan fails after its first key.
func (r spyReader) Scan(span statebackend.Span, visit statebackend.Visitor) error {
	r.spy.reads.Inc()
	err := r.Reader.Scan(span, func(key, value []byte) bool { return visit(key, value) && r.spy.readErr == nil })
	return errors.Join(err, r.spy.readErr)
}

func TestUnclaimedSnapshotsAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spy := &spyDelegate{applying: make(chan error)}
		f := setup{adjust: spy.install}.open(t)
		f.put(keyOf(values, 1), "one")
		f.cut()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.capture().Wait(ctx)
		wantError(t, err, context.DeadlineExceeded)

		forgotten := f.capture()
		close(spy.applying)
		synctest.Wait()
		if n := spy.snapshots.Load(); n != 1 {
			t.Errorf("%d snapshots are open, want only the one that nobody gave up", n)
		}
		must(t, f.Close())
		_, err = forgotten.Wait(t.Context())
		wantError(t, err, statebackend.ErrClosed)
		if n := spy.snapshots.Load(); n != 0 {
			t.Errorf("%d snapshots are open after Close", n)
		}
	})
}

func TestCloseEndsEverything(t *testing.T) {
	f := setup{}.open(t)
	f.holdUploads()
	f.put(keyOf(rows, 1), "one")
	cut, walk := f.cut(), f.Walk(values)
	must(t, f.Close())

	_, waitErr := cut.Wait(t.Context())
	_, _, getErr := f.Get(keyOf(values, 1))
	_, cutErr := f.Cut()
	_, captureErr := f.Capture()
	_, walkErr := walk.Next(everything)
	for _, err := range []error{
		waitErr, getErr, cutErr, captureErr, walkErr, f.Put(keyOf(values, 1), nil), f.Delete(keyOf(values, 1)),
		f.ScanRow(keyOf(rows, 1), statebackend.Span{}, everything), f.Prefetch(nil),
	} {
		wantError(t, err, statebackend.ErrClosed)
	}
	if stats := f.Stats(); stats.MemoryBytes != 0 || len(f.bucket.released) != 0 || f.Err() != nil {
		t.Errorf("after Close: %+v, released %v, fault %v", stats, f.bucket.released, f.Err())
	}
}

func TestARegularCutFindsMostOfALargeSegmentStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, ticks = 5000, 20
		f, random := setup{budget: 4 << 20}.open(t), rand.New(rand.NewPCG(1, 2))
		var log []ref.Segment
		before := 0
		for range 4 {
			for range ticks {
				time.Sleep(time.Second / ticks)
				for range keys / 4 {
					f.put(keyOf(values, random.IntN(keys)), "a value that is rewritten over and over")
				}
			}
			before, log = len(log), f.checkpoint()[0].Log
		}
		var sizes []int64
		for _, s := range log[before:] {
			sizes = append(sizes, s.Object.Size)
		}
		if len(sizes) > 3 || sizes[len(sizes)-1] > sizes[0]*2/3 {
			t.Errorf("the segments of the last second have the sizes %d", sizes)
		}
	})
}
