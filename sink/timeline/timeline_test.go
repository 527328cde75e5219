package timeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = sinktest.Check

func at(epoch ref.Epoch, number ref.CheckpointID) sink.Instant {
	return sink.Instant{Stream: "s", Epoch: epoch, Number: number}
}

func by(owner ref.Epoch, instant sink.Instant) sink.Identity {
	return sink.Identity{ID: instant.String(), Instant: instant, Owner: owner}
}

func inherited(instant sink.Instant) sink.Identity {
	return sink.Identity{ID: instant.String(), Instant: instant, Inherited: true}
}

type fixture struct {
	*Timeline
	t      *testing.T
	faults *faultstore.Store
}

// newFixture returns a timeline of epoch 1, with its instant 2 in flight.
func newFixture(t *testing.T) fixture {
	faults := faultstore.New(storage.NewMemory())
	line, err := New(faults, Options{Keep: 2, BeginTimeout: time.Minute})
	must(t, err)
	must(t, errors.Join(line.TakeOver(t.Context(), at(1, 1)), line.Begin(t.Context(), at(1, 2))))
	return fixture{line, t, faults}
}

func (f fixture) expect(instant sink.Instant, want State) {
	f.t.Helper()
	if entry, err := f.Get(f.t.Context(), instant); err != nil || entry.State != want {
		f.t.Fatalf("instant %s is %s (%v), want %s", instant, entry.State, err, want)
	}
}

func (f fixture) refused(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Fatalf("got %v, want %v", err, want)
	}
}

// beforeNextCreate runs rival between a call's first look at the timeline and its write.
func (f fixture) beforeNextCreate(rival func()) {
	f.faults.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create {
			f.faults.SetHook(nil)
			rival()
		}
		return call.Do()
	})
}

// goOn completes enough instants of an epoch that all before them are trimmed.
func (f fixture) goOn(epoch ref.Epoch) {
	ctx := f.t.Context()
	for number := ref.CheckpointID(10); number < 30; number++ {
		instant := at(epoch, number)
		must(f.t, errors.Join(f.Begin(ctx, instant), f.Complete(ctx, by(epoch, instant), nil), f.Trim(ctx, at(epoch, number+1))))
	}
}

func TestWritersWaitForTheirOwnerUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		f.refused(f.Begin(ctx, at(2, 2)), context.DeadlineExceeded)
		f.expect(at(2, 2), Absent)

		begun := make(chan error)
		go func() { begun <- f.Begin(ctx, at(2, 2)) }()
		time.Sleep(30 * time.Second)
		must(t, errors.Join(f.TakeOver(ctx, at(2, 2)), f.Rollback(ctx, at(2, 2)), <-begun))
		f.expect(at(1, 2), Cancelled)
		f.expect(at(2, 2), InFlight)
		f.refused(f.Begin(ctx, at(1, 2)), cairn.ErrFenced)
	})
}

func TestCancelledOutranksInAnyOrderOfArrival(t *testing.T) {
	kinds := []kind{inFlightKind, abortedKind, outcomeKind}
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		f, instant := newFixture(t), at(1, 3)
		cancelled := false
		for _, i := range order {
			must(t, f.note(t.Context(), record{instant, kinds[i]}, body{}))
			if cancelled = cancelled || kinds[i] == outcomeKind; cancelled {
				f.expect(instant, Cancelled)
				f.refused(f.Begin(t.Context(), instant), sink.ErrLost)
			}
		}
	}
}

func TestAnAbortedInstantMayBeTriedAgain(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(t, f.Abort(ctx, at(1, 2)))
	f.expect(at(1, 2), Aborted)
	must(t, f.Begin(ctx, at(1, 2)))
	f.expect(at(1, 2), InFlight)
	must(t, errors.Join(f.Complete(ctx, by(1, at(1, 2)), []byte("files")), f.Abort(ctx, at(1, 2))))
	if entry, err := f.Get(ctx, at(1, 2)); err != nil || entry.State != Completed || string(entry.Metadata) != "files" {
		t.Fatal(entry, err)
	}
}

func TestFilesUnderACancelledInstantAreRefusedAndACompletedOneStays(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(t, errors.Join(f.Begin(ctx, at(1, 3)), f.Begin(ctx, at(1, 4)), f.Complete(ctx, by(1, at(1, 3)), nil), f.Rollback(ctx, at(1, 4))))
	f.refused(f.Complete(ctx, by(1, at(1, 2)), nil), sink.ErrLost)
	f.expect(at(1, 2), Cancelled)
	f.expect(at(1, 3), Completed)
	f.expect(at(1, 4), InFlight)
}

func TestACommitThatTheTimelineCannotVouchForIsRefused(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.refused(f.Complete(ctx, by(1, at(1, 9)), nil), sink.ErrUnknownOutcome)
	other := inherited(at(1, 2))
	other.ID = "other output"
	must(t, f.Complete(ctx, by(1, at(1, 2)), nil))
	f.refused(f.Complete(ctx, other, nil), sink.ErrLost)
}

func TestInheritedOutputThatItsJobHasPassedOverIsNotCommitted(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	// After a failover the job has written the records of instant 2 again, and has not cleaned up yet.
	must(t, errors.Join(f.Begin(ctx, at(1, 3)), f.Begin(ctx, at(1, 4)), f.Complete(ctx, by(1, at(1, 3)), nil)))
	f.refused(f.Complete(ctx, inherited(at(1, 2)), nil), sink.ErrLost)
	must(t, errors.Join(f.Complete(ctx, inherited(at(1, 3)), nil), f.Complete(ctx, inherited(at(1, 4)), nil)))
}

func TestARecordWhoseSyncFailedIsNotReliedOnUntilItIsDurable(t *testing.T) {
	for want, step := range map[State]func(*Timeline) error{
		InFlight:  func(line *Timeline) error { return line.Begin(t.Context(), at(1, 3)) },
		Completed: func(line *Timeline) error { return line.Complete(t.Context(), by(1, at(1, 3)), nil) },
	} {
		f := newFixture(t)
		if want == Completed {
			must(t, f.Begin(t.Context(), at(1, 3)))
		}
		var unsynced []string
		f.faults.SetHook(func(_ context.Context, call faultstore.Call) error {
			err := call.Do()
			if call.Op == faultstore.Create && err == nil {
				unsynced, err = append(unsynced, call.Name), faultstore.ErrInjected
			} else if call.Op == faultstore.Create {
				unsynced = slices.DeleteFunc(unsynced, func(name string) bool { return name == call.Name })
			}
			return err
		})
		f.refused(step(f.Timeline), faultstore.ErrInjected)
		must(t, step(f.Timeline))
		must(t, f.faults.Delete(t.Context(), unsynced...)) // the power fails
		f.expect(at(1, 3), want)
	}
}

func TestCompletionAndCancellationHaveOneOutcome(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.beforeNextCreate(func() { must(t, f.Rollback(ctx, at(1, 3))) })
	f.refused(f.Complete(ctx, inherited(at(1, 2)), nil), sink.ErrLost)
	f.expect(at(1, 2), Cancelled)

	f = newFixture(t)
	f.beforeNextCreate(func() { must(t, f.Complete(ctx, inherited(at(1, 2)), nil)) })
	must(t, f.Rollback(ctx, at(1, 3)))
	f.expect(at(1, 2), Completed)
}

func TestAFormerOwnerAndItsSuccessorCommitOnce(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.beforeNextCreate(func() {
		must(t, errors.Join(f.TakeOver(ctx, at(2, 3)), f.Complete(ctx, by(2, at(1, 2)), []byte("successor"))))
	})
	f.refused(f.Complete(ctx, by(1, at(1, 2)), []byte("former")), cairn.ErrFenced)
	if entry, err := f.Get(ctx, at(1, 2)); err != nil || string(entry.Metadata) != "successor" {
		t.Fatal(entry, err)
	}

	f.faults.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op != faultstore.Read {
			t.Errorf("the former owner went on to %s %s", call.Op, call.Name)
		}
		return call.Do()
	})
	for _, err := range []error{f.TakeOver(ctx, at(1, 9)), f.Abort(ctx, at(1, 9)), f.Rollback(ctx, at(1, 9)), f.Trim(ctx, at(1, 9))} {
		f.refused(err, cairn.ErrFenced)
	}
}

func TestALateCompletionDoesNotReviveATrimmedInstant(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.beforeNextCreate(func() {
		must(t, f.Rollback(ctx, at(1, 3)))
		f.goOn(1)
	})
	f.refused(f.Complete(ctx, inherited(at(1, 2)), nil), sink.ErrUnknownOutcome)
	f.expect(at(1, 2), Trimmed)
}

func TestTrimmingBoundsTheRecords(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	must(t, errors.Join(f.Complete(ctx, by(1, at(1, 2)), nil), f.TakeOver(ctx, at(2, 3))))
	f.goOn(2)
	const layoutOwnerAndTwoInstants = 6
	want := layoutOwnerAndTwoInstants + len(marksFor(2)) + len(marksFor(28))
	if entries, err := f.faults.List(ctx, ""); err != nil || len(entries) != want {
		t.Fatal(entries, err)
	}
	f.expect(at(2, 27), Trimmed)
	f.expect(at(2, 28), Completed)
	must(t, f.Complete(ctx, by(2, at(1, 2)), nil))
}

func TestADamagedOutcomeIsNoCancellation(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	name := f.name(record{at(1, 2), outcomeKind})
	must(t, f.faults.Create(ctx, name, strings.NewReader(""), 0))
	_, err := f.Get(ctx, at(1, 2))
	if damage, ok := errors.AsType[*ref.DamageError](err); !ok || damage.Object != name {
		t.Fatal(err)
	}
}

func TestReleasedRecordsReadBack(t *testing.T) {
	wiretest.Frozen(t, instantFormat, "434149524e544d4c0001a0f576b497d0a558c0", body{})
	wiretest.Frozen(t, instantFormat, "434149524e544d4c0001a201626964024566696c65739c5c4bd93b7f7d69", body{CommitID: "id", Metadata: []byte("files")})
}

func TestTheFirstReleasesFloorStillHolds(t *testing.T) {
	line, err := New(storage.NewMemory(), Options{Keep: 2})
	must(t, err)
	f, ctx := fixture{Timeline: line, t: t}, t.Context()
	// The floor is a dead instant, whose number epoch 2 has not reached.
	for _, r := range []record{ownerRecord("s", 2), {at(1, 9), floorKind}, {at(1, 9), outcomeKind}, {at(2, 7), inFlightKind}} {
		must(t, f.note(ctx, r, body{}))
	}
	check := func() {
		f.expect(at(1, 6), Trimmed)
		f.expect(at(1, 9), Cancelled)
		f.expect(at(2, 7), InFlight)
	}
	check()
	f.refused(f.TakeOver(ctx, at(1, 8)), cairn.ErrFenced)
	must(t, errors.Join(f.TakeOver(ctx, at(3, 8)), f.Trim(ctx, at(3, 8))))
	check()

	owner, err := objects.ReadRecord(ctx, f.store, f.name(ownerRecord("s", 3)))
	must(t, err)
	f.refused(instantFormat.Decode(owner, new(body)), cairn.ErrNewerFormat) // as the first release would
}

func TestACounterAnswersRightAtEachStepOfARise(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	c, known, before := f.floor("s"), map[mark]bool{}, uint64(0)
	for _, value := range []uint64{1, 15, 16, 17, 0xff, 0x100, 0x1a3, 0x1b0, 0x2001, 1 << 40, math.MaxUint64} {
		// The rise comes in the middle of a question whose answer was yes before it.
		risen := false
		rise := func() {
			f.faults.SetHook(nil)
			needless, err := c.raise(ctx, known, value)
			must(t, errors.Join(err, f.faults.Delete(ctx, needless...)))
			risen = true
		}
		if before > 0 {
			f.faults.SetHook(func(_ context.Context, call faultstore.Call) error {
				rise()
				return call.Do()
			})
			if passed, err := c.passed(ctx, before-1); !passed || err != nil {
				t.Fatalf("on its way from %#x to %#x, the counter fell: %v", before, value, err)
			}
		}
		if !risen {
			rise()
		}
		for _, asked := range []uint64{0, before / 2, before, value / 2, value - 1, value, value | 0xf, value | 1<<50} {
			if passed, err := c.passed(ctx, asked); passed != (asked < value) || err != nil {
				t.Fatalf("at %#x, passed(%#x) = %t, %v", value, asked, passed, err)
			}
		}
		if marks, err := f.faults.List(ctx, c.dir); err != nil || len(marks) > 16*len(fmt.Sprintf("%x", value)) {
			t.Fatalf("at %#x there are %d marks: %v", value, len(marks), err)
		}
		before = value
	}
}

func TestATimelineOfALaterReleaseIsRefused(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	empty, err := layoutFormat.Encode(&body{})
	must(t, err)
	newer := wiretest.Newer(empty)
	for _, r := range []record{{at(1, 2), outcomeKind}, ownerRecord("s", 2)} {
		must(t, f.faults.Create(ctx, f.name(r), bytes.NewReader(newer), int64(len(newer))))
	}
	_, err = f.Get(ctx, at(1, 2))
	f.refused(err, cairn.ErrNewerFormat)
	f.refused(f.TakeOver(ctx, at(3, 2)), cairn.ErrNewerFormat)
}

func FuzzRecord(f *testing.F) {
	completed, err := layoutFormat.Encode(&body{CommitID: "id"})
	must(f, err)
	f.Add("0000000001-0000000002.outcome", wiretest.Unsealed(completed))
	f.Add("1-2.floor", []byte{})
	f.Fuzz(func(t *testing.T, name string, content []byte) {
		line, content := newFixture(t), wiretest.Seal(content)
		if line.faults.Create(t.Context(), line.directory("s")+name, bytes.NewReader(content), int64(len(content))) != nil {
			return
		}
		entry, err := line.Get(t.Context(), at(1, 2))
		ours := strings.HasSuffix(name, ".outcome") || strings.HasPrefix(name, "trimmed/") || strings.HasSuffix(name, ".aborted")
		if !ours && (err != nil || entry.State != InFlight) {
			t.Fatalf("a foreign object made the instant %s: %v", entry.State, err)
		}
	})
}

func FuzzBlockName(f *testing.F) {
	f.Add("1a2")
	f.Add("1xx")
	f.Add("fxxxxxxxxxxxxxxx")
	f.Fuzz(func(t *testing.T, name string) {
		m, ours := counter{}.parse(name)
		if ours && (m.below(m.end()-1) || !marksFor(m.end())[mark{m.level, 0}]) {
			t.Errorf("%q is taken for the block %+v, which ends at %d", name, m, m.end())
		}
	})
}
