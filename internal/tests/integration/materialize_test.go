package integration

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/storage"
)

// noise returns pairs whose values do not compress.
func noise(prefix string, count, size int) []string {
	source := rand.NewChaCha8([32]byte{byte(count), prefix[0]})
	pairs := make([]string, count)
	for i := range pairs {
		value := make([]byte, size)
		_, _ = source.Read(value)
		pairs[i] = fmt.Sprintf("%s%d=%s", prefix, i, value)
	}
	return pairs
}

// wantMaterializing overwrites one key for a minute, with a base due every 5 seconds.
func wantMaterializing(t *testing.T, s *site, store *kv) {
	t.Helper()
	before := store.Stats().Materializer.Materializations
	for i := range 60 {
		store.commit(fmt.Sprint("hot=", i))
		time.Sleep(time.Second)
		synctest.Wait()
		if segments, objects := store.Stats().Changelog.LogSegments, len(names(t, s, "")); segments > 7 || objects > 12 {
			t.Fatalf("after %d s the log has %d segments, and the location %d objects", i, segments, objects)
		}
	}
	if runs := store.Stats().Materializer.Materializations - before; runs < 11 {
		t.Fatalf("only %d materializations in a minute", runs)
	}
	ok(t, store.Health())
}

func TestMaterializationGoesOnAfterANativeSavepoint(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Every = 5 * time.Second
		store := s.open()
		store.commitBase("a=1")
		store.savepoint()
		wantMaterializing(t, s, store)
	})
}

func TestTheSpaceOfDeletedKeysComesBackAfterASavepoint(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	full := store.commitBase(noise("k", 2000, 1000)...).Bytes
	store.savepoint()
	for key := range store.all() {
		ok(t, store.values.Clear(key))
	}
	// Compactions run behind the bases, so it takes some rounds.
	for round := 0; store.commitBase(fmt.Sprint("hot=", round)).Bytes > full/10; round++ {
		if round == 500 {
			t.Fatalf("the checkpoint still has %d of %d bytes", store.Stats().Checkpoints.Last.Bytes, full)
		}
	}
}

func TestMaterializationGoesOnAfterASavepointThatDoesNotSucceed(t *testing.T) {
	for name, test := range map[string]struct {
		reason checkpoint.Reason
		// end is called once the savepoint's first file is stored, and its reply held back.
		end func(*cairn.Pending, chan<- error)
	}{
		"fails":     {checkpoint.SavepointFailed, func(_ *cairn.Pending, reply chan<- error) { reply <- faultstore.ErrInjected }},
		"cancelled": {checkpoint.Canceled, func(p *cairn.Pending, _ chan<- error) { p.Cancel() }},
		"hangs":     {checkpoint.SavepointFailed, func(*cairn.Pending, chan<- error) {}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.options.Materialize.Every = 5 * time.Second
				store := s.open()
				store.commitBase("a=1")

				destination, reply := faultstore.New(storage.NewMemory()), make(chan error, 1)
				defer close(reply)
				destination.SetHook(func(_ context.Context, call faultstore.Call) error {
					if err := call.Do(); err != nil || call.Op != faultstore.Create {
						return err
					}
					return <-reply
				})
				pending := store.beginSavepoint(destination, cairn.SavepointOptions{Timeout: time.Minute})
				synctest.Wait()
				equal(t, "partial files", len(names(t, destination, "")), 1)
				test.end(pending, reply)
				failed(t, pending, test.reason)

				wantMaterializing(t, s, store)
				equal(t, "files left", len(names(t, destination, "")), 0)
				equal(t, "retired IDs", store.Stats().Materializer.Retired, 1)
			})
		})
	}
}

func TestBackToBackSavepointsDoNotStarveMaterialization(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Every = 5 * time.Second
		store := s.open()
		for round := range uint64(5) {
			destination := faultstore.New(storage.NewMemory())
			gate := destination.Hold(faultstore.Create, "")
			pending := store.beginSavepoint(destination, cairn.SavepointOptions{})
			synctest.Wait()
			equal(t, "bases", store.Stats().Materializer.Materializations, round)
			_, err := store.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{})
			is(t, err, cairn.ErrBusy)

			store.commit(fmt.Sprint("a=", round))
			time.Sleep(10 * time.Second)
			equal(t, "skips", store.Stats().Materializer.Skipped, round+1)
			gate.Open()
			completed(t, pending)
		}
	})
}

func TestASavepointDoesNotOpenTheGuardForAnUnconfirmedBase(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		ok(t, store.Materialize(t.Context()))
		store.set("a=2")
		store.savepoint()
		is(t, store.Materialize(t.Context()), cairn.ErrMaterializationSkipped)

		store.commit()
		synctest.Wait()
		equal(t, "bases", store.Stats().Materializer.Materializations, 2)
	})
}

func TestABaseIsConfirmedThoughItsFirstCheckpointAborts(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		ok(t, store.Materialize(t.Context()))
		s.Fail(faultstore.Create, checkpoint.HeadPrefix)
		failed(t, store.begin(), checkpoint.CommitFailed)
		equal(t, "confirmed", store.Stats().Materializer.Confirmed, 0)
		s.SetHook(nil)
		store.commit()
		equal(t, "confirmed", store.Stats().Materializer.Confirmed, 1)
	})
}

func TestMaterializationIDsGoOnAboveASavepointsAfterRestore(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commitBase("a=1") // base 0
		savepoint := store.savepoint()

		next := newSite(t)
		next.options.Start.Savepoint = savepoint
		restored := next.open()
		equal(t, "open IDs", len(restored.Stats().Materializer.Open), 0)
		if id := restored.commitBase("a=2").ID; id <= 3 {
			t.Fatalf("checkpoint %d is not above the savepoint's 3", id)
		}
		equal(t, "the base's ID", next.head().Latest().Operators[0].Tasks[0].Parts[0].Base.ID, 2)
	})
}

func TestHealthSaysWhatBlocksAnOverdueRun(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var log strings.Builder
		heard := make(chan *cairn.OverdueError, 100)
		s.options.Logger = slog.New(slog.NewTextHandler(&log, nil))
		s.options.Listener.MaterializationOverdue = func(_ cairn.TaskID, overdue *cairn.OverdueError) { heard <- overdue }
		s.options.Materialize = cairn.MaterializePolicy{Every: time.Minute, OverdueAfter: 5 * time.Minute}
		store := s.open()
		store.commit("a=1")
		since := time.Now()
		ok(t, store.Materialize(t.Context()))
		s.Fail(faultstore.Create, checkpoint.HeadPrefix)
		failed(t, store.begin("a=2"), checkpoint.CommitFailed)

		blocker := (<-heard).Blocker
		equal(t, "time until the warning", time.Since(since), 6*time.Minute)
		equal(t, "phase", blocker.Phase, materializer.Named)
		equal(t, "since", blocker.Since, since)
		equal(t, "blocker in Health", as[*cairn.OverdueError](t, store.Health()).Blocker, blocker)
		equal(t, "blocker in Stats", store.Stats().Materializer.Overdue.Blocker, blocker)
		says(t, store.Health(), "ID 0", "waiting for a checkpoint to complete")
		equal(t, "warned", strings.Contains(log.String(), `level=WARN msg="materialization is overdue`), true)

		s.SetHook(nil)
		store.commit()
		ok(t, store.Health())
	})
}

func TestAHungUploadEndsOnceAndItsLateObjectGoes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		results := make(chan materializer.Result, 10)
		s.options.Listener.MaterializationEnded = func(_ cairn.TaskID, result materializer.Result) { results <- result }
		s.options.Materialize.Timeout = time.Minute
		store := s.open()
		store.commit("a=1")
		gate := s.Hold(faultstore.Create, "data/")
		is(t, store.Materialize(t.Context()), context.DeadlineExceeded)
		if first := <-results; first.Err == nil || first.Duration > time.Minute+5*time.Second {
			t.Fatalf("the first run ended with %+v", first)
		}
		ok(t, (<-results).Err) // the retry
		store.commit()
		synctest.Wait()
		needed := len(names(t, s, ""))

		gate.Open()
		<-gate.Passed
		equal(t, "objects once the upload has landed", len(names(t, s, "")), needed+1)
		time.Sleep(2 * time.Minute)
		equal(t, "objects after a sweep", len(names(t, s, "")), needed)
		equal(t, "further results", len(results), 0)
		s.crashed().wantRestored("a=1")
	})
}

func TestTheStoreFailsWhenEveryMaterializationHangs(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize = cairn.MaterializePolicy{Every: time.Second, Timeout: time.Minute, FailureLimit: 3}
		store := s.open()
		store.commit("a=1")
		hang(s.Store, faultstore.Create)
		time.Sleep(70 * time.Second)
		ok(t, store.Err())
		is(t, store.Health(), context.DeadlineExceeded)

		time.Sleep(3 * time.Minute)
		equal(t, "failed runs", store.Stats().Materializer.Failed, 3)
		_, err := store.Checkpoint(t.Context())
		is(t, err, cairn.ErrMaterializationGaveUp)
	})
}

func TestALargeLogMakesARunDue(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize = cairn.MaterializePolicy{Every: time.Hour, LogBytes: 50_000}
		store := s.open()
		for _, want := range []uint64{0, 1} {
			store.commit(noise("k", 30, 1000)...)
			settle()
			equal(t, "bases", store.Stats().Materializer.Materializations, want)
		}
	})
}

func TestAnIdleStoreUploadsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commitBase("a=1")
		synctest.Wait() // the first delete of a head creates a mark
		before := store.Stats().Storage.Creates
		time.Sleep(time.Hour)
		ok(t, store.Materialize(t.Context()))
		equal(t, "uploads", store.Stats().Storage.Creates, before)
		ok(t, store.Health())
	})
}
