package changelog_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const foldKeys, foldValueSize = 40, 100

// slide writes a round of new keys, deletes the round before, and waits for the uploads.
func (f *fixture) slide(round int) {
	for n := range foldKeys {
		key := keyOf(values, round*foldKeys+n)
		f.expect(key, missing)
		f.put(key, strings.Repeat("v", foldValueSize))
		if round > 0 {
			must(f.t, f.Delete(keyOf(values, (round-1)*foldKeys+n)))
		}
	}
	synctest.Wait()
}

func (f *fixture) fold() bool {
	folded, err := f.Fold(f.t.Context(), 0)
	must(f.t, err)
	return folded
}

// expectRound checks a restore, and that nothing it needs was released.
func (f *fixture) expectRound(parts []ref.Part, round int) {
	for object := range parts[0].Objects() {
		if f.bucket.releases(object) > 0 {
			f.t.Fatalf("a cut names %s, which was released", object.Name)
		}
	}
	restored := f.reopen(parts)
	for n := range foldKeys {
		restored.expect(keyOf(values, round*foldKeys+n), strings.Repeat("v", foldValueSize))
		restored.expect(keyOf(values, (round-1)*foldKeys+n), missing)
	}
}

func TestFoldsLeaveNoTraceOfKeysThatCameAndWent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds = 200
		f := setup{budget: 128 << 10}.open(t)
		f.slide(0)
		f.slide(1)
		early := f.checkpoint()
		for round := 2; round < rounds; round++ {
			f.slide(round)
			f.fold()
		}
		if bytes := f.Stats().LogBytes; bytes > 8*foldKeys*foldValueSize {
			t.Errorf("the log has %d bytes, for %d live", bytes, foldKeys*foldValueSize)
		}
		f.expectRound(early, 1)
		f.expectRound(f.checkpoint(), rounds-1)
	})
}

// swelling is a delegate that reports a given size.
type swelling struct {
	statebackend.Delegate
	size *int64
}

func (d swelling) Stats() statebackend.DelegateStats {
	return statebackend.DelegateStats{DiskBytes: *d.size}
}

func TestTheDelegatesSizeHoldsBackOnlyTheFirstFold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const live, large = foldKeys * foldValueSize, 1 << 20
		size := new(int64(large))
		f := setup{budget: 128 << 10, adjust: func(c *changelog.Config) { c.Delegate = swelling{c.Delegate, size} }}.open(t)
		for round := range 10 {
			f.slide(round)
		}
		if f.fold() {
			t.Fatal("a log that is smaller than the state was folded")
		}
		if *size = live; !f.fold() {
			t.Fatal("a log of several times the state was not folded")
		}
		*size = large
		for round := 10; round < 50; round++ {
			f.slide(round)
			f.fold()
		}
		if bytes := f.Stats().LogBytes; bytes > 8*live {
			t.Errorf("the log has %d bytes, for %d live", bytes, live)
		}
	})
}

func TestAFoldThatIsOvertakenOrFailsChangesNothing(t *testing.T) {
	errRefused := errors.New("refused")
	for name, want := range map[string]error{"cut": context.Canceled, "failed": errRefused} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const rounds = 10
				f := setup{budget: 128 << 10}.open(t)
				for round := range rounds {
					f.slide(round)
				}
				var parts []ref.Part
				var hit atomic.Bool
				f.bucket.faults.SetHook(func(_ context.Context, call faultstore.Call) error {
					if call.Op != faultstore.Create || hit.Swap(true) {
						return call.Do()
					}
					if name == "failed" {
						return want
					}
					err := call.Do()
					parts = f.checkpoint()
					return err
				})
				if folded, err := f.Fold(t.Context(), 0); folded || !errors.Is(err, want) {
					t.Fatalf("Fold gave %v, %v", folded, err)
				}
				if parts == nil {
					parts = f.checkpoint()
				}
				f.expectRound(parts, rounds-1)
			})
		})
	}
}
