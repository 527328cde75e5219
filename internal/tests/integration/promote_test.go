package integration

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/state"
)

func TestPromoteFencesAndRestoresAsOpenDoes(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		former := s.open()
		former.commit("a=1")
		f := s.follow()
		f.Fail(faultstore.Read, objectname.DataPrefix)
		last := former.commit("b=2")
		former.set("c=3")

		_, err := f.Promote(t.Context())
		is(t, err, faultstore.ErrInjected)
		f.SetHook(nil)
		store := f.promote()
		equal(t, "the restored checkpoint", *store.Info().Restored, last.ID)
		store.want("a=1", "b=2")
		_, err = former.begin().Wait(t.Context())
		is(t, err, cairn.ErrFenced)
		is(t, f.Read(readNothing), cairn.ErrClosed)
		ok(t, f.Close())

		// The table must not take a key that only the delegate has for a new one.
		store.set("a=2")
		ok(t, store.values.Clear("a"))
		store.commit("d=4")
		ok(t, errors.Join(former.Close(), store.Close()))
		s.wantRestored("b=2", "d=4")
	})
}

func TestAFollowerOfAnEmptyLocationCanBePromoted(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		store := s.follow().promote()
		store.commitBase("a=1")
		ok(t, store.Close())
		s.wantRestored("a=1")
	})
}

func TestPromotionsAtOnceLeaveOneOwner(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.open().commit("a=1")
		one, other := s.follow(), s.follow()
		var stores [3]*cairn.Store
		var promotions sync.WaitGroup
		for i, f := range []*follower{one, one, other} {
			promotions.Go(func() { stores[i], _ = f.Promote(t.Context()) })
		}
		promotions.Wait()
		owners := 0
		for _, store := range slices.DeleteFunc(stores[:], func(s *cairn.Store) bool { return s == nil }) {
			if _, err := newKV(t, store).begin("a=2").Wait(t.Context()); err == nil {
				owners++
			} else {
				is(t, err, cairn.ErrFenced)
			}
		}
		equal(t, "owners", owners, 1)
	})
}

func TestAPromotedStoreNeitherDownloadsNorUploadsTheStateAgain(t *testing.T) {
	s := onPebble(t)
	s.options.Resources = cairn.NewResources(cairn.ResourceOptions{})
	owner := s.open()
	owner.commit("first=1")
	f := s.follow()
	size := owner.commitBase(bulky(4000, "")...).Bytes
	ok(t, f.CatchUp(t.Context()))
	before := f.Stats().Storage.BytesRead
	for range 5 {
		owner.commit(bulky(10, "again")...)
		ok(t, f.CatchUp(t.Context()))
	}
	owner.commit("last=1")

	store := f.promote()
	store.commitBase("next=1")
	stats := store.Stats().Storage
	if read := f.Stats().Storage.BytesRead - before + stats.BytesRead; read > size/20 || stats.BytesWritten > size/20 {
		t.Errorf("%d bytes were read and %d written, with a state of %d", read, stats.BytesWritten, size)
	}
	ok(t, errors.Join(owner.Close(), store.Close()))
	s.wantRestored(slices.Concat(bulky(4000, ""), bulky(10, "again"), []string{"first=1", "last=1", "next=1"})...)
}

// baseWithinTheLog completes a checkpoint on a new base, whose log overlaps what a follower has.
// It then holds back the follower's download of the base.
func (s *site) baseWithinTheLog(owner *kv, f *follower) (release func()) {
	t := owner.t
	owner.commit(bulky(500, "second")...)
	gate := s.Hold(faultstore.Create, objectname.DataPrefix)
	materialized := make(chan error)
	go func() { materialized <- owner.Materialize(t.Context()) }()
	<-gate.Reached
	owner.commit("during=1")
	ok(t, f.CatchUp(t.Context()))
	gate.Open()
	ok(t, <-materialized)

	reached, release := f.holdReads(func(name string) bool {
		base := f.head().Latest().Operators[0].Tasks[0].Parts[0].Base
		return slices.ContainsFunc(base.Files, func(file ref.File) bool { return file.Object.Name == name })
	})
	owner.commit()
	<-reached
	return release
}

func TestAFollowerGoesOnWhileItDownloadsANewBase(t *testing.T) {
	want := slices.Concat(bulky(1000, ""), bulky(500, "second"), []string{"during=1", "after=1"})
	for _, finished := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := onPebble(t)
			owner := s.open()
			size := owner.commitBase(bulky(1000, "")...).Bytes
			f := s.follow()
			release := s.baseWithinTheLog(owner, f)
			last := owner.commit("after=1")
			time.Sleep(2 * time.Second)
			f.shows(last, want...)
			equal(t, "copies", f.Stats().Copies, 1)
			if finished {
				release()
				f.reaches(last, want...)
				equal(t, "copies", f.Stats().Copies, 2)
			}

			store := f.promote()
			store.commitBase()
			if written := store.Stats().Storage.BytesWritten; finished && written > size/10 {
				t.Errorf("%d bytes were written, with a state of %d", written, size)
			}
			ok(t, errors.Join(owner.Close(), store.Close()))
			s.options.WorkDir = t.TempDir()
			s.wantRestored(want...)
		})
	}
}

func tablesUnder(t *testing.T, dir string) (paths []string, size int64) {
	t.Helper()
	var seen []fs.FileInfo
	ok(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		if strings.HasSuffix(path, ".sst") {
			paths = append(paths, path)
		}
		if !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			seen, size = append(seen, info), size+info.Size()
		}
		return nil
	}))
	return paths, size
}

func TestAFollowersDiskStaysBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := onPebble(t)
		owner := s.open()
		s.options.WorkDir = t.TempDir()
		f := s.follow()
		for i := range 12 {
			pairs := bulky(300, strings.Repeat("x", i))
			last := owner.commitBase(pairs...)
			f.reaches(last, pairs...)
			synctest.Wait()
			if _, size := tablesUnder(t, s.options.WorkDir); size > last.Bytes*5/4 {
				t.Fatalf("after base %d of %d bytes, the follower has %d", i, last.Bytes, size)
			}
		}
	})
}

func TestAFollowerReplacesADamagedLocalTable(t *testing.T) {
	s := onPebble(t)
	last := s.open().commitBase(bulky(1000, "")...)
	s.options.WorkDir = t.TempDir()
	f := s.follow()
	tables, _ := tablesUnder(t, s.options.WorkDir)
	for _, path := range tables {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		ok(t, err)
		_, err = file.WriteAt([]byte("rot"), 100)
		ok(t, errors.Join(err, file.Close()))
	}
	_ = as[*cairn.DamageError](t, f.Read(func(view *cairn.View) error {
		_, err := valuesIn(view)
		return err
	}))
	f.reaches(last, bulky(1000, "")...)
}

func TestTasksOfAJobCanBePromoted(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		former := s.openCluster(3)
		former.commitBases(numbered(100, "1")...)
		// The second expects another parallelism than the job is to have.
		local, remote := s.followTask(opTask(0), 2), s.followTask(opTask(1), 4)
		former.commit(numbered(50, "2")...)

		c := &cluster{site: s, Job: s.openJob(shape(2))}
		first, err := c.Promote(t.Context(), local.Follower)
		ok(t, err)
		assignment, err := c.Assign(t.Context(), opTask(1))
		ok(t, err)
		_, err = local.PromoteTask(t.Context(), assignment, func(cairn.Report) {})
		says(t, err, "op/1", "op/0")
		second, err := remote.PromoteTask(t.Context(), carried(t, assignment), func(r cairn.Report) { _ = c.Receive(r) })
		ok(t, err)
		ok(t, c.Connect(assignment, second.Receive))
		c.tasks = []*kv{newKV(t, first), newKV(t, second)}
		c.router, err = state.NewRouter(codec.String, c.KeyGroups(), 2)
		ok(t, err)

		want := slices.Concat(numbered(100, "1"), numbered(50, "2"))
		c.want(want...)
		c.commitBases("new=1")
		former.close()
		c.close()
		s.openCluster(1).want(append(want, "new=1")...)
	})
}

func TestManySmallSegmentsRestoreInFewRoundTrips(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Resources = cairn.NewResources(cairn.ResourceOptions{})
		store := s.open()
		for _, pair := range numbered(900, "v") {
			store.commit(pair)
		}
		ok(t, store.Close())
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			time.Sleep(time.Second)
			return call.Do()
		})
		started := time.Now()
		store = s.open()
		trips := int(time.Since(started) / time.Second)
		if t.Log(trips, "round trips"); trips >= 20 {
			t.Errorf("the restore took %d round trips in a row", trips)
		}
		s.SetHook(nil)
		store.want(numbered(900, "v")...)
		time.Sleep(time.Minute)
	})
}
