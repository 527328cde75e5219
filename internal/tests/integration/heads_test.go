package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/storage"
)

// blinkered lists only the objects that it sees.
type blinkered struct {
	storage.Storage
	sees func(name string) bool
}

func (b blinkered) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	entries, err := b.Storage.List(ctx, prefix)
	return slices.DeleteFunc(entries, func(e storage.Entry) bool { return !b.sees(e.Name) }), err
}

// blind returns the location as a process sees it whose listings show nothing but these names.
func (s *site) blind(visible ...string) *site {
	return s.at(blinkered{s.Storage, func(name string) bool { return slices.Contains(visible, name) }})
}

func TestNoListingMakesAFormerOwnerBelieveInItsCommit(t *testing.T) {
	for commits := range 5 {
		inBubble(t, func(t *testing.T, s *site) {
			former := s.blind().open()
			former.commit("a=1")
			stray := fmt.Sprintf("%s%020d", checkpoint.HeadPrefix, s.head().Number+1)
			successor := s.rival().open()
			for range commits {
				successor.commit("b=1")
			}
			successor.commit("b=2")
			synctest.Wait()
			is(t, failureOf(t, former.begin("a=stale"), checkpoint.CommitFailed), cairn.ErrFenced)

			// Nor is the record that it has left behind taken for the newest.
			s.blind(stray).open().want("a=1", "b=2")
		})
	}
}

func TestALocationIsFoundWithoutAnyListing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		_, err := checkpoint.ReadHead(t.Context(), s.blind())
		is(t, err, cairn.ErrNoState)
		store := s.open()
		for i := range 140 {
			id := store.commit(fmt.Sprint("a=", i)).ID
			synctest.Wait()
			equal(t, "the latest checkpoint", s.blind().head().Latest().ID, id)
		}
		s.blind().open().want("a=139")
	})
}

func TestALocationThatHasLostItsHeadsNeverOpensAsEmpty(t *testing.T) {
	s := newSite(t)
	store := s.open()
	store.commit() // there is no data to give it away
	ok(t, store.Close())
	ok(t, s.Delete(t.Context(), names(t, s, checkpoint.HeadPrefix)...))
	_ = as[*cairn.DamageError](t, s.openErr())
	_, err := checkpoint.ReadHead(t.Context(), s)
	_ = as[*cairn.DamageError](t, err)

	s.options.Start = cairn.Start{Empty: true, DiscardDamaged: true}
	s.open().commit("a=1")
	s.blind().open().want("a=1")
}

func TestRecordsDoNotPileUpWithRestartsOrLateWrites(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Retain = 2
		for i := range 50 {
			store := s.open()
			if i < 3 {
				store.commit("a=1")
			}
			ok(t, store.Close())
		}
		former, successor := s.open(), s.rival().open()
		for range 3 {
			successor.commit("a=2")
		}
		time.Sleep(time.Minute + time.Second) // so the stray lands after a sweep, and no commit follows
		failed(t, former.begin(), checkpoint.CommitFailed)
		equal(t, "heads with the stray", len(names(t, s, checkpoint.HeadPrefix)), 3)
		time.Sleep(time.Minute)
		equal(t, "heads", len(names(t, s, checkpoint.HeadPrefix)), 2)
		equal(t, "shelved manifests", len(names(t, s, "checkpoints/")), 1)
	})
}

func TestTheBytesOfACheckpointDoNotGrowWithRetain(t *testing.T) {
	cost := func(retain int) (bytes int64) {
		s := newSite(t)
		s.options.Checkpoints.Retain = retain
		store := s.open()
		for i := range 60 {
			before := store.Stats().Storage.BytesWritten
			store.commit(fmt.Sprint("a=", i))
			bytes = store.Stats().Storage.BytesWritten - before
		}
		equal(t, "checkpoints", len(s.head().Checkpoints), retain)
		return bytes
	}
	// Each may include a mark.
	if one, two, many := cost(1), cost(2), cost(50); two > 2*one+64 || many > two+64 {
		t.Fatalf("a checkpoint writes %d, %d and %d bytes with Retain 1, 2 and 50", one, two, many)
	}
}

// threeRetained returns a closed location whose checkpoints 2, 3 and 4 hold their own IDs.
func threeRetained(t *testing.T) *site {
	s := newSite(t)
	s.options.Checkpoints.Retain = 3
	store := s.open()
	for i := range 4 {
		store.commit(fmt.Sprint("a=", i+1))
	}
	ok(t, store.Close())
	return s
}

func TestADamagedHeadLeavesTheOtherCheckpoints(t *testing.T) {
	for name, harm := range map[string]func(s *site, heads []string){
		"the newest is changed": func(s *site, heads []string) { s.flipBit(heads[1]) },
		"the newest is lost":    func(s *site, heads []string) { ok(s.t, s.Delete(s.t.Context(), heads[1])) },
		"both are changed":      func(s *site, heads []string) { s.flipBit(heads[0]); s.flipBit(heads[1]) },
		"both are lost":         func(s *site, heads []string) { ok(s.t, s.Delete(s.t.Context(), heads...)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := threeRetained(t)
			harm(s, names(t, s, checkpoint.HeadPrefix))
			err := s.openErr()
			_ = as[*cairn.DamageError](t, err)
			says(t, err, "[2 3]", "DiscardDamaged")

			report, err := verify.Check(t.Context(), s, verify.Options{Contents: true, Idle: true})
			ok(t, err)
			equal(t, "what verify finds", fmt.Sprint(report.Checked, len(report.Damaged), len(report.Leaked)), "[2 3] 1 0")
			_, err = offline.OpenReader(t.Context(), s, offline.ReaderOptions{WorkDir: t.TempDir()})
			_ = as[*cairn.DamageError](t, err)
			reader, err := offline.OpenReader(t.Context(), s, offline.ReaderOptions{WorkDir: t.TempDir(), Checkpoint: new(cairn.CheckpointID(3))})
			ok(t, err)
			ok(t, reader.Close())

			for _, id := range []cairn.CheckpointID{2, 3} {
				recovered := s.crashed()
				recovered.options.Start.Checkpoint = &id
				_ = as[*cairn.DamageError](t, recovered.openErr())
				recovered.options.Start.DiscardDamaged = true
				recovered.wantRestored(fmt.Sprint("a=", id))
				recovered.open().commit("b=1")
				recovered.wantRestored(fmt.Sprint("a=", id), "b=1") // the option can stay
			}
			s.options.Start = cairn.Start{Checkpoint: new(cairn.CheckpointID(4)), DiscardDamaged: true}
			_ = as[*cairn.DamageError](t, s.openErr())
		})
	}
}

func TestDamageToAnOlderRecordCostsOnlyItsCheckpoint(t *testing.T) {
	for prefix, retained := range map[string]string{checkpoint.HeadPrefix: "[2 3 4]", "checkpoints/": "[3 4]", "marks/": "[2 3 4]"} {
		s := threeRetained(t)
		victim := names(t, s, prefix)[0]
		s.flipBit(victim)
		report, err := verify.Check(t.Context(), s, verify.Options{})
		ok(t, err)
		says(t, report.Err(), victim)
		equal(t, "checked", fmt.Sprint(report.Checked), retained)

		store := s.open()
		store.want("a=4")
		store.commit("a=5")
		s.options.Start.Checkpoint = new(cairn.CheckpointID(3))
		s.open().want("a=3")
	}
}

func TestASavepointIsKnownByItsIdentity(t *testing.T) {
	s, source, path := newSite(t), newSite(t).open(), t.TempDir()
	renew := func(pair string) {
		ok(t, os.RemoveAll(path))
		destination, err := storage.NewDir(path)
		ok(t, err)
		source.set(pair)
		completed(t, source.beginSavepoint(destination, cairn.SavepointOptions{}))
		if s.options.Start.Savepoint == nil {
			s.options.Start.Savepoint = destination
		}
	}
	renew("a=1")
	s.open().commit("b=1")
	s.wantRestored("a=1", "b=1")

	renew("a=2")
	says(t, s.openErr(), path, "Start.Label") // through the store of the directory that has been replaced
	s.options.Start.Savepoint = nil
	renew("a=2")
	says(t, s.openErr(), path, "Start.Label")
	s.options.Start.Label = "again"
	s.open().commit("b=2")

	ok(t, os.RemoveAll(path))
	s.wantRestored("a=2", "b=2")
}

// The listings of a versioned MinIO bucket miss the heads of a busy owner. CI runs this on each server.
func TestOnS3FormerOwnersAreFencedAndReadersFindTheHead(t *testing.T) {
	s := newSite(t).at(s3test.New(t).Store())
	s.options.Checkpoints.Retain = 3
	formers := make([]*kv, 12)
	for i := range formers {
		formers[i] = s.rival().open()
	}
	live := s.open()
	acknowledged := atomic.NewUint64(uint64(live.commit("a=1").ID))
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	var stepping sync.WaitGroup
	defer stepping.Wait()
	defer stop()
	stepping.Go(func() {
		for ctx.Err() == nil {
			pending, err := live.Checkpoint(t.Context())
			if err == nil {
				_, err = pending.Wait(t.Context())
			}
			if err != nil {
				ended <- err
				return
			}
			acknowledged.Store(uint64(pending.ID()))
		}
	})
	for _, former := range formers {
		is(t, failureOf(t, former.begin("a=stale"), checkpoint.CommitFailed), cairn.ErrFenced)
		for _, reader := range []*site{s, s, s.blind()} {
			least := cairn.CheckpointID(acknowledged.Load())
			if head := reader.head(); head.Latest().ID < least {
				t.Fatalf("%s has checkpoint %d, after %d was complete", head.Name(), head.Latest().ID, least)
			}
		}
	}
	equal(t, "errors of the live owner", len(ended), 0)
	successor := s.rival().open()
	successor.want("a=1")
	is(t, <-ended, cairn.ErrFenced)
	if restored := *successor.Info().Restored; uint64(restored) < acknowledged.Load() {
		t.Fatalf("the successor has checkpoint %d, after %d was complete", restored, acknowledged.Load())
	}
}

func TestOnS3OneOfManyOpenersIsLeft(t *testing.T) {
	s := newSite(t).at(s3test.New(t).Store())
	s.open().commit("a=1")
	stores, errs := make([]*cairn.Store, 4), make([]error, 4)
	var opening sync.WaitGroup
	for i := range stores {
		opening.Go(func() { stores[i], errs[i] = cairn.Open(t.Context(), s.options) })
	}
	opening.Wait()
	owners := 0
	for i, store := range stores {
		err := errs[i]
		if err == nil {
			opened := newKV(t, store)
			opened.want("a=1")
			_, err = opened.begin().Wait(t.Context())
		}
		if err == nil {
			owners++
		} else if !errors.Is(err, cairn.ErrFenced) {
			t.Error(err)
		}
	}
	equal(t, "owners", owners, 1)
}
