package sink_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

var must = sinktest.Check

func open(t *testing.T, options cairn.Options) *cairn.Store {
	t.Helper()
	store, err := cairn.Open(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func attach(t *testing.T, options cairn.Options, config sink.Config[string]) (*cairn.Store, *sink.Sink[string]) {
	t.Helper()
	store := open(t, options)
	s, err := sink.Attach(t.Context(), store, config)
	must(t, err)
	return store, s
}

func checkpoint(t *testing.T, store *cairn.Store) *cairn.Pending {
	t.Helper()
	pending, err := store.Checkpoint(t.Context())
	must(t, err)
	_, err = pending.Wait(t.Context())
	must(t, err)
	return pending
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// faulty returns the ledger's config, whose commits fail while fault is set.
func faulty(l *ledger, fault *atomic.Error) sink.Config[string] {
	config := l.config()
	config.Commit = func(ctx context.Context, commit sink.Commit[string]) error {
		if err := fault.Load(); err != nil {
			return err
		}
		return l.commit(ctx, commit)
	}
	return config
}

func TestAnOrderedSinkRefusesUnalignedCheckpoints(t *testing.T) {
	config := (&ledger{}).config()
	config.Ordered = true
	attach(t, sinktest.Options(), config)

	store := sinktest.Start(t, sinktest.Options(), &ledger{}, 1).Stores[0]
	config.Name = "upserts"
	_, err := sink.NewWriter(store, config)
	wantError(t, err, sink.ErrUnaligned)
	_, err = sink.NewCommitter(store, config, new(sink.Local).Ask)
	wantError(t, err, sink.ErrUnaligned)
}

func TestOnlyAStopCommitsAtASavepoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target, options := &ledger{}, sinktest.Options()
		store, s := attach(t, options, target.config())
		must(t, s.Add("a"))
		pending, err := store.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{})
		must(t, err)
		if err := s.Drain(t.Context(), pending); err == nil || !strings.Contains(err.Error(), "commits nothing") {
			t.Fatalf("Drain took a savepoint for a checkpoint: %v", err)
		}
		time.Sleep(time.Hour)
		sinktest.Expect(t, target)

		_, err = store.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{Stop: true})
		must(t, err)
		sinktest.Expect(t, target, "a")
		must(t, store.Close())
		attach(t, options, target.config())
		sinktest.Expect(t, target, "a")
	})
}

func TestAnOutageShowsInHealthAndEndsWithoutPumping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target, fault := &ledger{}, atomic.NewError(faultstore.ErrInjected)
		store, s := attach(t, sinktest.Options(), faulty(target, fault))
		must(t, s.Add("a"))
		checkpoint(t, store)
		time.Sleep(time.Minute)
		wantError(t, store.Health(), faultstore.ErrInjected)
		fault.Store(nil)
		time.Sleep(time.Minute)
		must(t, store.Health())
		sinktest.Expect(t, target, "a")
	})
}

func TestAHungTargetFailsTheStoreAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target, options := &ledger{}, sinktest.Options()
		hung := target.config()
		hung.Commit = func(ctx context.Context, _ sink.Commit[string]) error {
			<-ctx.Done()
			return ctx.Err()
		}
		store, s := attach(t, options, hung)
		must(t, s.Add("a"))
		wantError(t, s.Drain(t.Context(), checkpoint(t, store)), context.DeadlineExceeded)
		<-s.Done()
		_, err := store.Checkpoint(t.Context())
		wantError(t, err, s.Err())
		must(t, store.Close())

		attach(t, options, target.config())
		sinktest.Expect(t, target, "a")
	})
}

// leavePending returns a location whose checkpoint holds the uncommitted result "a".
func leavePending(t *testing.T) cairn.Options {
	options := sinktest.Options()
	store, s := attach(t, options, faulty(&ledger{}, atomic.NewError(faultstore.ErrInjected)))
	must(t, s.Add("a"))
	checkpoint(t, store)
	must(t, store.Close())
	return options
}

func TestAttachReportsAnUnusableTargetSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, started := open(t, leavePending(t)), time.Now()
		_, err := sink.Attach(t.Context(), store, faulty(&ledger{}, atomic.NewError(faultstore.ErrInjected)))
		wantError(t, err, faultstore.ErrInjected)
		if waited := time.Since(started); waited > time.Second {
			t.Fatalf("it took %s on the fake clock", waited)
		}
	})
}

func TestOnlyRestoredOutputMayBeSkippedAndOnlyOnRequest(t *testing.T) {
	for _, answer := range []error{sink.ErrLost, sink.ErrUnknownOutcome} {
		options, config := leavePending(t), faulty(&ledger{}, atomic.NewError(answer))
		_, err := sink.Attach(t.Context(), open(t, options), config)
		wantError(t, err, answer)

		config.Policy.SkipUnconfirmed = true
		store, s := attach(t, options, config)
		must(t, s.Add("new"))
		wantError(t, store.Finish(t.Context()), answer)
	}
}

func TestATargetOfALaterReleaseIsNotTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, calls := (&ledger{}).config(), 0
		config.Open = func(context.Context, sink.Instant) error { calls++; return cairn.ErrNewerFormat }
		_, err := sink.Attach(t.Context(), open(t, sinktest.Options()), config)
		if wantError(t, err, cairn.ErrNewerFormat); calls != 1 {
			t.Fatalf("it was tried %d times", calls)
		}
	})
}

func TestAFencedOwnerLeavesTheTargetAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target, options, fault := &ledger{}, sinktest.Options(), atomic.NewError(faultstore.ErrInjected)
		config := faulty(target, fault)
		var tidied atomic.Int64
		config.Tidy = func(context.Context, sink.Instant) error { tidied.Inc(); return nil }
		store, s := attach(t, options, config)
		must(t, s.Add("a"))
		checkpoint(t, store)

		open(t, options)
		pending, err := store.Checkpoint(t.Context())
		must(t, err)
		_, err = pending.Wait(t.Context())
		wantError(t, err, cairn.ErrFenced)
		synctest.Wait()
		before := tidied.Load()
		fault.Store(nil)
		<-s.Done()
		wantError(t, s.Err(), cairn.ErrFenced)
		sinktest.Expect(t, target)
		if tidied.Load() != before {
			t.Fatal("it tidied up")
		}
	})
}

func TestAFailingTidyHoldsNoCommitUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := &ledger{}
		config := target.config()
		config.Tidy = func(context.Context, sink.Instant) error { return faultstore.ErrInjected }
		store, s := attach(t, sinktest.Options(), config)
		time.Sleep(time.Hour)
		must(t, s.Add("a"))
		must(t, store.Finish(t.Context()))
		sinktest.Expect(t, target, "a")
		wantError(t, store.Health(), faultstore.ErrInjected)
	})
}

func TestCommittedResultsLeaveTheState(t *testing.T) {
	store, s := attach(t, sinktest.Options(), (&ledger{}).config())
	must(t, s.Add(strings.Repeat("x", 1<<20)))
	must(t, s.Drain(t.Context(), checkpoint(t, store)))
	result, err := checkpoint(t, store).Wait(t.Context())
	if must(t, err); result.Bytes > 1<<10 {
		t.Fatalf("the next checkpoint has %d bytes", result.Bytes)
	}
}

func TestASinkAttachedLateCommitsNothingEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target, store := &ledger{}, open(t, sinktest.Options())
		earlier := checkpoint(t, store)
		s, err := sink.Attach(t.Context(), store, target.config())
		must(t, err)
		must(t, s.Add("a"))
		must(t, s.Drain(t.Context(), earlier))
		sinktest.Expect(t, target)
		must(t, store.Finish(t.Context()))
		sinktest.Expect(t, target, "a")
	})
}

// A savepoint's instant can be committed without the share of a task that failed over after it.
func TestAnInstantWithOtherOutputHasAnotherID(t *testing.T) {
	target := &ledger{}
	job := sinktest.Start(t, sinktest.Options(), target, 2)
	job.Write(0, "a")
	job.Write(1, "b")
	_, fromSavepoint := job.Save(cairn.SavepointOptions{})
	job.FailOver(0)
	job.Commit()
	job.Crash()
	sinktest.Start(t, fromSavepoint, target, 1).Commit()
	sinktest.Expect(t, target, "b", "a b")
	if first, second := target.commits[0], target.commits[1]; first.Instant != second.Instant || first.ID == second.ID {
		t.Fatalf("got %+v and %+v", first.Identity, second.Identity)
	}
}

func TestAMisroutedRequestCommitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := &ledger{}
		other, err := sink.NewWriter(open(t, sinktest.Options()), target.config())
		must(t, err)
		store := open(t, sinktest.Options())
		var local sink.Local
		local.Serve(0, other.Answer)
		committer, err := sink.NewCommitter(store, target.config(), local.Ask)
		must(t, err)
		if err := committer.Drain(t.Context(), checkpoint(t, store)); err == nil || !strings.Contains(err.Error(), "another sink or job") {
			t.Fatal(err)
		}
	})
}

func TestMisuseIsRefused(t *testing.T) {
	config := (&ledger{}).config()
	store, s := attach(t, sinktest.Options(), config)
	task := sinktest.Start(t, sinktest.Options(), &ledger{}, 2).Stores[0]
	attachError := func(store *cairn.Store, change func(*sink.Config[string])) error {
		changed := config
		change(&changed)
		_, err := sink.Attach(t.Context(), store, changed)
		return err
	}
	refusals := map[string]error{
		"already":         attachError(store, func(*sink.Config[string]) {}),
		"several tasks":   attachError(task, func(*sink.Config[string]) {}),
		"a Name":          attachError(store, func(c *sink.Config[string]) { c.Name = "" }),
		"Commit function": attachError(store, func(c *sink.Config[string]) { c.Commit = nil }),
		"negative":        attachError(store, func(c *sink.Config[string]) { c.Policy.Timeout = -1 }),
		"32 MiB":          s.Add(strings.Repeat("x", 32<<20)),
	}
	must(t, store.Finish(t.Context()))
	refusals["after Finish"] = s.Add("late")
	for want, err := range refusals {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAWriterWithoutACommitterSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, sinktest.Options())
		writer, err := sink.NewWriter(store, (&ledger{}).config())
		must(t, err)
		must(t, writer.Add("a"))
		checkpoint(t, store)
		time.Sleep(10 * time.Second)
		wantError(t, store.Health(), sink.ErrNoCommitter)
		wantError(t, store.Finish(t.Context()), sink.ErrNoCommitter)
	})
}

func TestOnlyALastingAbsenceOfAWriterIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log lineCounter
		config, store := (&ledger{}).config(), open(t, sinktest.Options())
		config.Policy.Logger = slog.New(slog.NewTextHandler(&log, nil))
		committer, err := sink.NewCommitter(store, config, func(context.Context, int, sink.Request) (sink.Report, error) {
			return sink.Report{}, cairn.ErrClosed
		})
		must(t, err)
		if time.Sleep(time.Second); log.Load() > 0 || committer.Health() == nil {
			t.Fatalf("after a second there are %d lines, and Health is %v", log.Load(), committer.Health())
		}
		if time.Sleep(10 * time.Second); log.Load() == 0 {
			t.Fatal("nothing is logged")
		}
	})
}

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Inc()
	return len(line), nil
}
