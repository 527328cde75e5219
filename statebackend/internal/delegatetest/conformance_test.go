package delegatetest_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	change   = statebackend.Change
	config   = statebackend.Config
	provider = statebackend.Provider
)

var all, low, high = dt.AllGroups, ref.Range{End: 8}, ref.Range{Start: 8, End: 16}

// onEach runs a test on every kind of delegate.
func onEach(t *testing.T, test func(*testing.T, provider)) {
	for _, p := range []provider{memory.New(), lsm.New()} {
		t.Run(p.Format(), func(t *testing.T) { test(t, p) })
	}
}

// onEachWithPieces also runs it on one that takes most values for large.
func onEachWithPieces(t *testing.T, test func(*testing.T, provider)) {
	onEach(t, test)
	t.Run("pieces", func(t *testing.T) { test(t, vfsdir.Splitting(lsm.New(), 64)) })
}

func restore(t *testing.T, p provider, groups ref.Range, bases ...statebackend.BaseSource) *dt.Store {
	t.Helper()
	return dt.Open(t, p, config{Groups: groups, Bases: bases})
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func TestRandomOperationsAgreeWithAMap(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		random := rand.New(rand.NewPCG(1, 2))
		key := func() []byte { return dt.Key(random.IntN(all.End), random.IntN(100)) }
		s := dt.Open(t, p, config{})
		for step := range 50 {
			changes := dt.Puts(all, 0, 100, random.IntN(300), byte(step))
			keep := []float64{0, 0.002, 0.05, 0.9}[random.IntN(4)]
			changes = slices.DeleteFunc(changes, func(change) bool { return random.Float64() >= keep })
			for i := range changes {
				changes[i].Delete = random.IntN(3) == 0
			}
			s.Write(changes...)
			for range 30 {
				s.CheckGet(key())
			}
			for range 3 {
				s.CheckSpan(statebackend.Span{Lower: key(), Upper: key(), Reverse: random.IntN(2) == 0})
			}
			if random.IntN(8) == 0 {
				// Split at a random group, and join the halves again in either order.
				at := 1 + random.IntN(all.End-1)
				var bases []statebackend.BaseSource
				for _, half := range []ref.Range{{End: at}, {Start: at, End: all.End}} {
					bases = append(bases, restore(t, p, half, s.Base(half)).Base(half))
				}
				random.Shuffle(2, func(i, j int) { bases[i], bases[j] = bases[j], bases[i] })
				model := s.Model
				s = restore(t, p, all, bases...)
				s.Model = model
				s.Check()
			}
		}
	})
}

func TestAnEmptyValueIsPresent(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(change{Key: dt.Key(0, 0)})
		s.Check()
		restored := restore(t, p, all, s.Base(all))
		restored.Model = s.Model
		restored.Check()
	})
}

func TestAnEmptyDelegateRestores(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		restore(t, p, all, s.Base(low), s.Base(high)).Check()
	})
}

func TestTheHighestKeyGroupWorks(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		top := ref.Range{Start: statebackend.MaxKeyGroups - 1, End: statebackend.MaxKeyGroups}
		s := dt.Open(t, p, config{Groups: ref.Range{End: top.End}})
		s.Write(change{Key: dt.Key(0, 0)}, change{Key: dt.Key(top.Start, 0)})
		restored := restore(t, p, top, s.Base(top))
		restored.Model = s.Model.Within(dt.SpanOf(top))
		restored.Check()
	})
}

func TestScanBoundsAndEarlyStop(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 10, 4, 0)...)
		for _, reverse := range []bool{false, true} {
			s.CheckSpan(statebackend.Span{Lower: dt.Key(1, 2), Upper: dt.Key(1, 5), Reverse: reverse})
			s.CheckSpan(statebackend.Span{Lower: dt.Key(1, 2), Upper: dt.Key(1, 2), Reverse: reverse})
			s.CheckSpan(statebackend.Span{Lower: []byte{}, Upper: []byte{0xff}, Reverse: reverse})

			span, visits, before := dt.SpanOf(all), 0, s.Stats().ScanSteps
			span.Reverse = reverse
			err := s.Reader.Scan(span, func(_, _ []byte) bool { visits++; return visits < 3 })
			if steps := s.Stats().ScanSteps - before; err != nil || visits != 3 || steps < 3 || steps > 5 {
				t.Errorf("a scan stopped at 3 made %d visits and %d steps, error %v", visits, steps, err)
			}
		}
		s.CheckGet(nil)
		if s.Reader.Scan(statebackend.Span{Lower: dt.Key(0, 0)}, nil) == nil {
			t.Error("a scan without an upper bound was accepted")
		}
	})
}

func TestALentValueOutlastsWrites(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 100, 100, 0)...)
		want := s.Model[string(dt.Key(3, 3))]
		got, _, err := s.Reader.Get(dt.Key(3, 3))
		for seed := range byte(10) {
			s.Write(dt.Puts(all, 0, 100, 100, seed+1)...)
		}
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %x, %v; want %x", got, err, want)
		}
	})
}

func TestASnapshotHoldsExactlyWhatCameBeforeIt(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 100, 100, 0)...)
		s.Write(dt.Deletes(low, 5, 6)...)
		snapshot, want := s.Capture(), maps.Clone(s.Model)
		for seed := range byte(10) {
			s.Write(dt.Puts(all, 0, 120, 100, seed+1)...)
		}
		var both sync.WaitGroup
		both.Go(func() {
			if _, err := snapshot.Files(t.Context()); err != nil {
				t.Errorf("Files beside Scan: %v", err)
			}
		})
		defer both.Wait()
		want.CheckScan(t, false, func(visit statebackend.Visitor) error { return snapshot.Scan(t.Context(), visit) })
		restored := restore(t, p, all, dt.Source(t, snapshot, all))
		restored.Model = want
		restored.Check()
	})
}

func TestAViewHoldsExactlyWhatCameBeforeIt(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 150, 200, 1)...)
		view, err := s.View()
		if err != nil {
			t.Fatal(err)
		}
		before, reader := maps.Clone(s.Model), view.NewReader()
		s.Write(dt.Deletes(low, 0, 50)...)
		for seed := range byte(3) {
			s.Write(dt.Puts(high, 0, 200, 200, 2+seed)...)
		}
		s.Check()
		before.CheckScan(t, false, func(visit statebackend.Visitor) error { return reader.Scan(dt.SpanOf(all), visit) })
		for key, want := range before {
			if got, _, err := reader.Get([]byte(key)); err != nil || string(got) != string(want) {
				t.Fatalf("key %x has changed in the view (%v)", key, err)
			}
		}

		wantError(t, "closing the delegate first", s.Close(), nil)
		_, _, err = reader.Get(dt.Key(0, 0))
		wantError(t, "a read after that", err, statebackend.ErrClosed)
		wantError(t, "closing the view", errors.Join(reader.Close(), view.Close()), nil)
	})
}

func TestADeletedKeyStaysDeletedAfterScalingOutAndIn(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		whole := dt.Open(t, p, config{})
		whole.Write(dt.Puts(all, 0, 100, 100, 0)...)
		first, second := restore(t, p, low, whole.Base(low)), restore(t, p, high, whole.Base(high))
		first.Model = whole.Model.Within(dt.SpanOf(low))
		first.Check()
		second.Write(dt.Deletes(high, 7, 8)...)

		// The first task may still be on the shared base, which has the key, or on one of its own.
		for _, left := range []statebackend.BaseSource{whole.Base(low), first.Base(low)} {
			right := second.Base(high)
			for _, bases := range [][]statebackend.BaseSource{{left, right}, {right, left}} {
				joined := restore(t, p, all, bases...)
				joined.Model = maps.Clone(whole.Model)
				joined.Model.Apply(dt.Deletes(high, 7, 8))
				joined.Check()
				joined.CheckGet(dt.Key(8, 7))
			}
		}
		// Nor does it come back where the other range has no base at all.
		widened := restore(t, p, all, whole.Base(low))
		widened.Model = first.Model
		again := restore(t, p, all, widened.Base(all))
		again.Model = first.Model
		widened.Check()
		again.Check()
	})
}

func TestARestoreFetchesOnlyWhatOverlapsItsRange(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(low, 0, 10, 60<<10, 0)...)
		s.Write(dt.Puts(high, 0, 10, 60<<10, 1)...)
		own, other := ref.Range{Start: 13, End: 15}, ref.Range{Start: 12, End: 13}
		first, later := s.Base(own), s.Base(other)
		restored := restore(t, p, high, first, later)
		restored.Model = s.Model.Within(dt.SpanOf(ref.Range{Start: 12, End: 15}))
		restored.Check()
		for _, base := range []statebackend.BaseSource{first, later} {
			fetcher, size := base.Fetch.(*dt.Fetcher), 0
			for _, name := range fetcher.TakeFetched() {
				size += len(fetcher.Contents[name])
			}
			if size == 0 || size > 6<<20 {
				t.Errorf("fetched %d bytes for %v, of about 10 MB", size, base.Groups)
			}
		}
	})
}

func TestTheLargestKeysAndValuesWork(t *testing.T) {
	onEach(t, func(t *testing.T, p provider) {
		long := func(last byte) []byte {
			key := append(dt.Key(9, 0), make([]byte, statebackend.MaxKeySize)...)[:statebackend.MaxKeySize]
			key[len(key)-1] = last
			return key
		}
		s := dt.Open(t, p, config{})
		s.Write(change{Key: dt.Key(0, 0)}, change{Key: long(1), Value: []byte("a")}, change{Key: long(2)},
			change{Key: long(3), Value: bytes.Repeat([]byte("cairn..."), statebackend.MaxValueSize/8)})
		s.Write(change{Key: long(2), Delete: true})
		restored := restore(t, p, high, s.Base(high))
		restored.Model = s.Model.Within(dt.SpanOf(high))
		restored.Check()
	})
}

func TestABadBatchIsRefusedWhole(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{Groups: low})
		s.Write(change{Key: dt.Key(0, 0), Value: []byte("kept")})
		for name, bad := range map[string]struct {
			change change
			want   error
		}{
			"long key":     {change{Key: append(dt.Key(7, 9999), make([]byte, statebackend.MaxKeySize)...)}, statebackend.ErrTooLarge},
			"long value":   {change{Key: dt.Key(7, 9999), Value: make([]byte, statebackend.MaxValueSize+1)}, statebackend.ErrTooLarge},
			"foreign key":  {change{Key: dt.Key(8, 0)}, statebackend.ErrWrongTask},
			"no shape":     {change: change{Key: statebackend.AppendHeader(nil, 7, 3<<30)}},
			"short key":    {change: change{Key: []byte{0}}},
			"out of order": {change: change{Key: dt.Key(0, 0)}},
		} {
			for _, before := range []int{1, 200} {
				changes := append(dt.Puts(low, 0, before, 100, 0), bad.change)
				err := s.Apply(statebackend.Batch{Changes: slices.Values(changes)})
				if err == nil || bad.want != nil && !errors.Is(err, bad.want) {
					t.Errorf("%s: got %v, want %v", name, err, bad.want)
				}
				s.Check()
			}
		}
	})
}

func TestABadConfigIsRefused(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		for name, c := range map[string]config{
			"no groups":         {},
			"too many groups":   {Groups: ref.Range{End: statebackend.MaxKeyGroups + 1}},
			"base outside":      {Groups: low, Bases: []statebackend.BaseSource{s.Base(all)}},
			"overlapping bases": {Groups: all, Bases: []statebackend.BaseSource{s.Base(all), s.Base(low)}},
		} {
			c.Dir = t.TempDir()
			if _, err := p.Open(t.Context(), c); err == nil {
				t.Errorf("%s: accepted", name)
			}
		}
	})
}

func TestAMissingFileFailsTheRestore(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 10, 10, 0)...)
		base := s.Base(all)
		lost := base.Files[0].Name
		delete(base.Fetch.(*dt.Fetcher).Contents, lost)
		_, err := p.Open(t.Context(), config{Dir: t.TempDir(), Groups: all, Bases: []statebackend.BaseSource{base}})
		if damage, ok := errors.AsType[*ref.DamageError](err); !ok || damage.Object != lost {
			t.Errorf("got %v, want damage to %s", err, lost)
		}
	})
}

func TestCancellationStopsTheCallAndBreaksNothing(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 10, 10, 0)...)
		snapshot := s.Capture()
		ctx, cancel := context.WithCancel(t.Context())
		wantError(t, "Scan", snapshot.Scan(ctx, func(_, _ []byte) bool { cancel(); return true }), context.Canceled)
		_, err := snapshot.Files(ctx)
		wantError(t, "Files", err, context.Canceled)
		_, err = p.Open(ctx, config{Dir: t.TempDir(), Groups: all, Bases: []statebackend.BaseSource{dt.Source(t, snapshot, all)}})
		wantError(t, "Open", err, context.Canceled)
		s.Check()
	})
}

func TestUseAfterCloseIsAnError(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		s.Write(dt.Puts(all, 0, 10, 10, 0)...)
		s.Check()
		checkReader := func(r statebackend.Reader) {
			t.Helper()
			_, _, err := r.Get(dt.Key(0, 0))
			wantError(t, "Get", err, statebackend.ErrClosed)
			wantError(t, "Scan", r.Scan(dt.SpanOf(all), nil), statebackend.ErrClosed)
			wantError(t, "closing a reader", r.Close(), nil)
		}
		reader := s.NewReader()
		wantError(t, "closing a reader", reader.Close(), nil)
		checkReader(reader)

		snapshot := s.Capture()
		files, err := snapshot.Files(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		file, err := files[0].Open()
		if err != nil {
			t.Fatal(err)
		}
		if n, err := file.ReadAt(make([]byte, files[0].Size+1), 0); int64(n) != files[0].Size || !errors.Is(err, io.EOF) {
			t.Errorf("reading past the end gave %d of %d bytes and %v", n, files[0].Size, err)
		}
		wantError(t, "closing a snapshot", errors.Join(file.Close(), snapshot.Close(), snapshot.Close()), nil)
		_, err = files[0].Open()
		wantError(t, "opening a file", err, statebackend.ErrClosed)
		_, err = snapshot.Files(t.Context())
		wantError(t, "Files", err, statebackend.ErrClosed)
		wantError(t, "Snapshot.Scan", snapshot.Scan(t.Context(), nil), statebackend.ErrClosed)

		wantError(t, "Close", errors.Join(s.Close(), s.Close()), nil)
		checkReader(s.Reader)
		checkReader(s.NewReader())
		wantError(t, "Apply", s.Apply(dt.Batch()), statebackend.ErrClosed)
		_, err = s.Snapshot()
		wantError(t, "Snapshot", err, statebackend.ErrClosed)
		if s.Stats().ScanSteps == 0 {
			t.Error("Stats forgot the scans")
		}
	})
}

func TestConcurrentReadersSeeEveryFinishedApplyUntilClose(t *testing.T) {
	onEachWithPieces(t, func(t *testing.T, p provider) {
		s := dt.Open(t, p, config{})
		write := func(round uint32) {
			changes := dt.Puts(all, 0, 1+int(round%2)*50, 100, 0)
			changes[0].Value = []byte{byte(round)}
			s.Write(changes...)
		}
		write(0)
		var applied atomic.Uint32
		var readers sync.WaitGroup
		for range 2 {
			readers.Go(func() {
				reader := s.NewReader()
				defer reader.Close()
				for {
					floor := byte(applied.Load())
					value, _, err := reader.Get(dt.Key(0, 0))
					if err != nil {
						wantError(t, "Get", err, statebackend.ErrClosed)
						return
					}
					if value[0] < floor {
						t.Errorf("read round %d after round %d was applied", value[0], floor)
						return
					}
					s.Stats()
					runtime.Gosched()
				}
			})
		}
		defer readers.Wait()
		defer s.Close()
		for round := range uint32(60) {
			write(round)
			applied.Store(round)
		}
	})
}
