package integration

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
)

func (s *site) latestPart() ref.Part { return s.head().Latest().Operators[0].Tasks[0].Parts[0] }

func TestACheckpointKeepsASegmentThatIsTruncatedWhileItIsPending(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		gate := s.Hold(faultstore.Create, checkpoint.HeadPrefix)
		first := store.begin("a=1")
		<-gate.Reached
		ok(t, store.Materialize(t.Context()))
		second := store.begin("a=2") // its report releases the first segment
		synctest.Wait()
		second.Cancel()
		time.Sleep(2 * time.Minute)
		gate.Open()
		completed(t, first)
		synctest.Wait()
		s.crashed().wantRestored("a=1")
	})
}

func TestAStalledBaseKeepsTheTablesThatItReuses(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	pairs := noise("k", 500, 1000)
	store.commitBase(pairs...)
	store.commit("a=1")
	gate := s.Hold(faultstore.Create, "data/")
	defer gate.Open()
	materialized := make(chan error)
	go func() { materialized <- store.Materialize(t.Context()) }()
	<-gate.Reached
	store.commit("a=2")
	store.commit("a=3")
	gate.Open()
	ok(t, <-materialized)
	store.commit()
	if uploaded := store.Stats().Materializer.UploadedBytes; uploaded > 750_000 {
		t.Fatalf("two bases of 500 kB uploaded %d bytes, so nothing was reused", uploaded)
	}
	ok(t, store.Close())
	s.wantRestored(append(pairs, "a=3")...)
}

func TestAnUploadSurvivesSweepsHoweverLongItPauses(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Timeout, s.options.StorageTimeout = 48*time.Hour, 48*time.Hour
		store := s.open()
		store.commit("a=1")
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			err := call.Do()
			if call.Op == faultstore.Create {
				s.SetHook(nil)
				time.Sleep(24 * time.Hour) // stored, but not yet named by anything
			}
			return err
		})
		go func() { _ = store.Materialize(t.Context()) }()
		for range 25 {
			time.Sleep(time.Hour + time.Second)
			store.commit()
		}
		equal(t, "has a base", s.latestPart().Base != nil, true)
		s.crashed().wantRestored("a=1")
	})
}

func TestACommitWhoseReplyIsAnErrorStillRestores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if err := call.Do(); err != nil || !call.Is(faultstore.Create, checkpoint.HeadPrefix) {
				return err
			}
			return faultstore.ErrInjected
		})
		failed(t, store.begin("a=2"), checkpoint.CommitFailed)
		s.SetHook(nil)
		releaseEverything(t, s, store)
		s.crashed().wantRestored("a=2")

		store.commit("a=4") // finds its own record in the way, and is not fenced by it
		ok(t, store.Close())
		s.wantRestored("a=4")
	})
}

// releaseEverything makes the task let go of its log without any checkpoint completing.
func releaseEverything(t *testing.T, s *site, store *kv) {
	t.Helper()
	ok(t, store.Materialize(t.Context()))
	s.Fail(faultstore.Create, "data/")
	failed(t, store.begin("a=3"), checkpoint.UploadFailed)
	s.SetHook(nil)
	time.Sleep(2 * time.Minute)
}

func TestACommitThatLandsAfterItsTimeoutStillRestores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		var land func() error
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Is(faultstore.Create, checkpoint.HeadPrefix) {
				land = call.Do
				return context.DeadlineExceeded
			}
			return call.Do()
		})
		failed(t, store.begin("a=2"), checkpoint.CommitFailed)
		s.SetHook(nil)
		releaseEverything(t, s, store)
		ok(t, store.Close())
		s.crashed().wantRestored("a=1")

		ok(t, land())
		s.wantRestored("a=2")
	})
}

func TestATableOfTheSameNameAndSizeIsUploadedAfterARollback(t *testing.T) {
	s := onPebble(t)
	s.options.Checkpoints.Retain = 10
	store := s.open()
	first := store.commitBase("a=1").ID
	ok(t, store.Close())

	var tables [2]ref.File
	for i, value := range []string{"x", "y"} {
		s.options.Start = cairn.Start{Checkpoint: &first, Label: value}
		store = s.open()
		store.want("a=1")
		store.commitBase("b=" + value)
		ok(t, store.Close())
		for _, file := range s.latestPart().Base.Files {
			if strings.HasSuffix(file.Name, ".sst") && file.Name > tables[i].Name {
				tables[i] = file
			}
		}
		s.options.WorkDir = t.TempDir()
		s.wantRestored("a=1", "b="+value)
	}
	if tables[0].Name != tables[1].Name || tables[0].Object.Size != tables[1].Object.Size {
		t.Fatalf("the test needs two tables of one name and size, and got %+v", tables)
	}
}

func TestAnUploadThatOutlivesItsStoreIsDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		gate := s.Hold(faultstore.Create, "data/")
		pending := store.begin("a=2")
		<-gate.Reached
		ok(t, store.Close())
		failed(t, pending, checkpoint.TaskClosing)

		next := s.rival().open()
		next.commit("b=1")
		gate.Open()
		<-gate.Passed
		equal(t, "objects of the first owner", len(names(t, s, "data/1-")), 2)
		time.Sleep(time.Minute + time.Second)
		equal(t, "and after a sweep", len(names(t, s, "data/1-")), 1)
		s.wantRestored("a=1", "b=1")
	})
}

func TestAnOwnerThatWakesAfterATakeoverIsFencedAndDeletesNothing(t *testing.T) {
	for name, commits := range map[string]int{"its number is taken": 0, "its number is free again": 3} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				jobFailed := make(chan error, 1)
				s.options.Listener.JobFailed = func(err error) { jobFailed <- err }
				former := s.open()
				former.commit("a=1")
				ok(t, former.Materialize(t.Context()))
				gate := s.Hold(faultstore.Create, checkpoint.HeadPrefix)
				stalled := former.begin("a=stale") // its success would free the segment of a=1
				<-gate.Reached

				successor := s.rival().open()
				for range commits {
					successor.commit("b=1")
				}
				synctest.Wait()
				s.SetHook(func(_ context.Context, call faultstore.Call) error {
					if call.Op == faultstore.Delete {
						t.Errorf("the former owner deleted %s", call.Name)
					}
					return call.Do()
				})
				gate.Open()
				is(t, failureOf(t, stalled, checkpoint.CommitFailed), cairn.ErrFenced)
				is(t, <-jobFailed, cairn.ErrFenced)
				is(t, former.Health(), cairn.ErrFenced)
				_, err := former.Checkpoint(t.Context())
				is(t, err, cairn.ErrFenced)
				time.Sleep(2 * time.Minute)
				ok(t, former.Close())

				successor.commit("b=2")
				s.rival().wantRestored("a=1", "b=2")
			})
		})
	}
}

func TestAJobThatIsFencedAfterItHasFailedStopsSweeping(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.FailureLimit = 1
		former := s.open()
		gate := s.Hold(faultstore.Create, checkpoint.HeadPrefix)
		stalled := former.begin("a=1")
		<-gate.Reached
		s.Fail(faultstore.Create, "data/")
		failed(t, former.begin("a=2"), checkpoint.UploadFailed)
		is(t, former.Job().Err(), cairn.ErrTooManyFailures)

		s.rival().open()
		gate.Open()
		is(t, failureOf(t, stalled, checkpoint.CommitFailed), cairn.ErrFenced)
		synctest.Wait()
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Op == faultstore.List || call.Op == faultstore.Delete {
				t.Errorf("the former owner went on to %s %s", call.Op, call.Name)
			}
			return call.Do()
		})
		time.Sleep(2 * time.Minute)
	})
}

func TestADeclineBecauseOfATakeoverEndsTheJobOnlyIfThereWasOne(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		former := s.open()
		former.commit("a=1")
		// A sink declines every cut like this once a later epoch has opened its target.
		former.AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) {
			return func(context.Context) error { return cairn.ErrFenced }, nil
		}})
		decline := func() {
			_, err := former.begin("a=stale").Wait(t.Context())
			is(t, err, cairn.ErrFenced)
			synctest.Wait()
		}
		decline()
		ok(t, former.Job().Err())

		successor := s.rival().open()
		decline()
		is(t, former.Job().Err(), cairn.ErrFenced)
		ok(t, former.Close())
		successor.commit("b=1")
		s.rival().wantRestored("a=1", "b=1")
	})
}

func TestAFormerOwnersSweepSparesItsSuccessorsObjects(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		former := s.open()
		former.commit("a=1")
		s.rival().open().commitBase("b=1")
		time.Sleep(2 * time.Minute)
		ok(t, former.Close()) // it has not noticed the takeover, so it sweeps once more
		s.crashed().wantRestored("a=1", "b=1")
	})
}

func TestAnOpenerThatLosesARaceRestoresTheNewerCheckpoint(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		former := s.open()
		former.commit("a=1")
		second := s.rival()
		gate := second.Hold(faultstore.Create, checkpoint.HeadPrefix)
		go func() {
			defer gate.Open()
			<-gate.Reached
			former.commit("a=2")
			former.commit("a=3")
			synctest.Wait()
		}()
		second.open().want("a=3")
	})
}

func TestAnOvertakenOpenerThatCannotReadDoesNotBlameTheServer(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		creates := 0
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Is(faultstore.Create, checkpoint.HeadPrefix) {
				// The second create is the probe, whose name a successor frees by deleting the first.
				if creates++; creates == 2 {
					ok(t, s.rival().open().Close())
					ok(t, s.rival().open().Close())
				}
			} else if creates == 2 {
				return faultstore.ErrInjected
			}
			return call.Do()
		})
		is(t, s.openErr(), faultstore.ErrInjected)
	})
}

func TestASavepointTakesNoRetentionSlotAndBreaksNoReuse(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	pairs := noise("k", 500, 1000)
	first := store.commitBase(pairs...)
	store.savepoint()
	equal(t, "the latest checkpoint", s.head().Latest().ID, first.ID)

	before := store.Stats().Storage.BytesWritten
	store.commitBase("a=1")
	if written := store.Stats().Storage.BytesWritten - before; written > first.Bytes/4 {
		t.Fatalf("one more key wrote %d bytes, on a base of %d", written, first.Bytes)
	}
	ok(t, store.Close())
	s.wantRestored(append(pairs, "a=1")...)
}

func TestADeleteWhoseOutcomeWasLostIsRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		ok(t, store.Materialize(t.Context()))
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if err := call.Do(); err != nil || call.Op != faultstore.Delete {
				return err
			}
			return faultstore.ErrInjected
		})
		store.commit("a=2") // not held up by the deletes
		synctest.Wait()
		is(t, store.Health(), faultstore.ErrInjected)
		s.crashed().wantRestored("a=2")

		s.SetHook(nil)
		time.Sleep(time.Minute)
		ok(t, store.Health())
		s.wantClean()
	})
}

func TestABacklogOfDeletesThatOutlastsTheTimeoutIsWorkedOff(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.StorageTimeout, s.options.Materialize.Every = 10*time.Second, time.Hour
		store := s.open()
		s.Fail(faultstore.Delete, "")
		for range 50 {
			store.commit("a=1")
		}
		backlog := len(names(t, s, ""))
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Op == faultstore.Delete {
				time.Sleep(time.Second)
			}
			return call.Do()
		})
		time.Sleep(10 * time.Minute)
		equal(t, "the deletes outlast the timeout", backlog-len(names(t, s, "")) > 10, true)
		ok(t, store.Health())
		s.wantClean()
	})
}

func TestASegmentThatFailedToUploadLeavesNoGap(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		s.Fail(faultstore.Create, "data/")
		is(t, failureOf(t, store.begin("a=1"), checkpoint.UploadFailed), faultstore.ErrInjected)
		s.SetHook(nil)
		store.commit("b=1")
		ok(t, store.Close())
		s.wantRestored("a=1", "b=1")
	})
}

func TestRetentionKeepsTheNewestCheckpoints(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Retain = 3
		store := s.open()
		var ids []cairn.CheckpointID
		for _, value := range []string{"1", "2", "3", "4", "5"} {
			ids = append(ids, store.commit("a="+value).ID)
			ok(t, store.Materialize(t.Context()))
		}
		ok(t, store.Close())
		s.wantClean()

		s.options.Start.Checkpoint = &ids[1]
		is(t, s.openErr(), cairn.ErrExpired)
		s.options.Start.Checkpoint = &ids[2]
		s.wantRestored("a=3")
	})
}

func TestASmallCheckpointCostsTwoWritesAndOneRead(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		synctest.Wait()
		calls := make(chan string, 100)
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			directory, _, _ := strings.Cut(call.Name, "/")
			calls <- string(call.Op) + " " + directory
			return call.Do()
		})
		store.commit("a=2")
		synctest.Wait()
		s.SetHook(nil)
		close(calls)
		var got []string
		for call := range calls {
			got = append(got, call)
		}
		// The old head goes in the background.
		if want := []string{"create data", "create heads", "read heads", "delete heads"}; !slices.Equal(got, want) {
			t.Fatalf("the requests were %q, want %q", got, want)
		}
	})
}
