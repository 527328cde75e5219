package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
)

// follower has calls that fail the test on an error. Its site is its own way to the location.
type follower struct {
	*cairn.Follower
	*site
}

func (s *site) follow() *follower {
	s.t.Helper()
	return s.followTask(cairn.TaskID{Operator: "main"}, 1)
}

func (s *site) followTask(task cairn.TaskID, parallelism int) *follower {
	s.t.Helper()
	s = s.rival()
	f, err := cairn.FollowTask(s.t.Context(), s.options, task, parallelism)
	ok(s.t, err)
	s.t.Cleanup(func() { _ = f.Close() })
	return &follower{f, s}
}

func valuesIn(view *cairn.View) (map[string]string, error) {
	values, err := state.NewValue(view, "values", codec.String, codec.String)
	if err != nil {
		return nil, err
	}
	all := map[string]string{}
	for entry, err := range values.All() {
		if err != nil {
			return nil, err
		}
		all[entry.Key] = entry.Value
	}
	return all, nil
}

func (f *follower) all() (id cairn.CheckpointID, all map[string]string) {
	f.t.Helper()
	ok(f.t, f.Read(func(view *cairn.View) (err error) {
		id = view.Checkpoint
		all, err = valuesIn(view)
		return err
	}))
	return id, all
}

func (f *follower) shows(checkpoint cairn.Result, pairs ...string) {
	f.t.Helper()
	if id, got := f.all(); id != checkpoint.ID || !maps.Equal(got, parsePairs(pairs)) {
		f.t.Fatalf("the follower shows %.200v at checkpoint %d, want %.200v at %d", got, id, parsePairs(pairs), checkpoint.ID)
	}
}

func (f *follower) reaches(checkpoint cairn.Result, pairs ...string) {
	f.t.Helper()
	ok(f.t, f.CatchUp(f.t.Context()))
	f.shows(checkpoint, pairs...)
}

func (f *follower) promote() *kv {
	f.t.Helper()
	store, err := f.Promote(f.t.Context())
	ok(f.t, err)
	return newKV(f.t, store)
}

// holdReads holds back the reads of some objects until they are cancelled, or release is called.
func (s *site) holdReads(which func(name string) bool) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	s.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Read && which(call.Name) {
			arrive()
			select {
			case <-released:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return call.Do()
	})
	return arrived, sync.OnceFunc(func() { close(released) })
}

func isData(name string) bool { return strings.HasPrefix(name, objectname.DataPrefix) }

func readNothing(*cairn.View) error { return nil }

func onBothDelegates(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	t.Run("memory", func(t *testing.T) { inBubble(t, test) })
	t.Run("lsm", func(t *testing.T) { test(t, onPebble(t)) })
}

func TestAFollowerShowsOnlyCompletedCheckpointsAndWritesNothing(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		f := s.follow()
		is(t, f.Read(readNothing), cairn.ErrNoState)
		store := s.open()
		first := store.commit("a=1")
		store.set("a=2")
		f.reaches(first, "a=1")
		f.reaches(store.commit("b=3"), "a=2", "b=3")
		equal(t, "copies while the log goes on", f.Stats().Copies, 1)
		f.reaches(store.commitBase("c=4"), "a=2", "b=3", "c=4")
		ok(t, store.values.Clear("a"))
		f.reaches(store.commit(), "b=3", "c=4")

		ok(t, f.Health())
		stats := f.Stats()
		equal(t, "creates and deletes", stats.Storage.Creates+stats.Storage.Deletes, 0)
		ok(t, store.Close())
		s.wantClean()
		ok(t, f.Close())
		is(t, f.Read(readNothing), cairn.ErrClosed)
		is(t, f.CatchUp(t.Context()), cairn.ErrClosed)
		_, err := f.Promote(t.Context())
		is(t, err, cairn.ErrClosed)
	})
}

func TestAFollowerKeepsUpByItself(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=0")
		f := s.follow()
		for i := range 100 {
			time.Sleep(100 * time.Millisecond)
			last := store.commit(fmt.Sprint("a=", i))
			if id, _ := f.all(); i > 5 && last.ID-id > 1 {
				t.Fatalf("the follower is at checkpoint %d, and the owner at %d", id, last.ID)
			}
		}
		time.Sleep(time.Minute)
		before := f.Stats().Storage
		time.Sleep(time.Minute)
		if after := f.Stats(); after.Storage.Reads-before.Reads > 2*61 || after.Storage.Lists > before.Lists || after.Lag > time.Second {
			t.Errorf("an idle minute led from %+v to %+v", before, after)
		}
	})
}

func TestAViewStaysWholeWhileTheFollowerMovesOn(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commitBase(bulky(3000, "old")...)
		store.commit("k1=older")
		f := s.follow()
		_, before := f.all()
		ok(t, f.Read(func(view *cairn.View) error {
			f.reaches(store.commit(bulky(3000, "new")...), bulky(3000, "new")...)
			f.reaches(store.commitBase(numbered(3000, "newer")...), numbered(3000, "newer")...)
			got, err := valuesIn(view)
			if err == nil && !maps.Equal(got, before) {
				t.Errorf("the view has changed: k1 is %.20q", got["k1"])
			}
			return err
		}))
	})
}

func TestReadsFromManyGoroutinesNeverSeeAMix(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	first := store.commit(numbered(200, "0")...)
	f := s.follow()
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for ctx.Err() == nil && !t.Failed() {
				err := f.Read(func(view *cairn.View) error {
					got, err := valuesIn(view)
					if err == nil && !maps.Equal(got, parsePairs(numbered(200, fmt.Sprint(view.Checkpoint-first.ID)))) {
						t.Errorf("checkpoint %d shows %.200v", view.Checkpoint, got)
					}
					return err
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	defer readers.Wait()
	defer stop()
	for i := 1; i <= 20; i++ {
		if i%5 == 0 {
			ok(t, store.Materialize(ctx))
		}
		store.commit(numbered(200, fmt.Sprint(i))...)
		ok(t, f.CatchUp(ctx))
	}
}

func TestAViewChangesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		ttl := state.TTL{After: time.Minute, RefreshOnRead: true}
		sessions, err := state.NewValue(store, "sessions", codec.String, codec.Int, ttl)
		ok(t, err)
		timers, err := state.NewProcessingTimers(store, "timers", codec.String)
		ok(t, err)
		offset, err := state.NewCell(store, "offset", codec.Int)
		ok(t, errors.Join(err, sessions.Set("a", 1), timers.Set("a", 5), offset.Set(7)))
		store.commit()
		f := s.follow()

		isLive := func(options ...state.Option) (found bool) {
			ok(t, f.Read(func(view *cairn.View) error {
				sessions, err := state.NewValue(view, "sessions", codec.String, codec.Int, options...)
				ok(t, err)
				_, found, err = sessions.Get("a")
				return err
			}))
			return found
		}
		time.Sleep(40 * time.Second)
		equal(t, "live within the TTL", isLive(ttl) && isLive(state.TTL{After: time.Second}), true)
		time.Sleep(40 * time.Second)
		equal(t, "live after the TTL", isLive(ttl) || isLive() || isLive(state.TTL{After: time.Hour}), false)

		ok(t, f.Read(func(view *cairn.View) (err error) {
			timers, err = state.NewProcessingTimers(view, "timers", codec.String)
			ok(t, err)
			is(t, timers.Advance(10, func(string, int64) error { return errors.New("a timer fired") }), cairn.ErrReadOnly)
			at, _, err := timers.Next()
			ok(t, err)
			equal(t, "the first timer", at, 5)
			offset, err = state.NewCell(view, "offset", codec.Int)
			ok(t, err)
			is(t, offset.Set(8), cairn.ErrReadOnly)
			is(t, state.Drop(view, "sessions"), cairn.ErrReadOnly)
			_, err = state.NewValue(view, "sessions", codec.String, codec.String)
			is(t, err, cairn.ErrIncompatible)
			n, _, err := offset.Get()
			equal(t, "the offset", n, 7)
			return err
		}))
		_, _, err = timers.Next()
		is(t, err, cairn.ErrClosed)
	})
}

func TestAViewHasTheStatesThatTheOwnerAdds(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit()
		f := s.follow()
		scores := func() (got []int) {
			ok(t, f.CatchUp(t.Context()))
			ok(t, f.Read(func(view *cairn.View) error {
				list, err := state.NewList(view, "scores", codec.String, codec.Int, state.TTL{After: time.Hour})
				ok(t, err)
				got, err = list.Get("a")
				return err
			}))
			return got
		}
		equal(t, "elements of a state that is not there yet", len(scores()), 0)
		list, err := state.NewList(store, "scores", codec.String, codec.Int)
		ok(t, err)
		ok(t, errors.Join(list.Append("a", 1, 2, 3), list.Append("b", 4)))
		store.commit()
		equal(t, "the list", fmt.Sprint(scores()), "[1 2 3]")
	})
}

func TestAFollowerServesThroughAnOutageAndShowsItsLag(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		first := store.commit("a=1")
		f := s.follow()
		synctest.Wait() // so that its next look finds both
		_, release := f.holdReads(isData)
		store.commit("a=2")
		second := store.commit("a=3")
		time.Sleep(40 * time.Second)
		f.shows(first, "a=1")
		says(t, f.Health(), "has not caught up")
		if stats := f.Stats(); stats.Behind != 2 || stats.Lag < 40*time.Second || *stats.Checkpoint != first.ID {
			t.Errorf("while a download hangs, the figures are %+v", stats)
		}
		release()
		f.reaches(second, "a=3")

		f.Fail(faultstore.Read, "")
		third := store.commitBase("b=1")
		is(t, f.CatchUp(t.Context()), faultstore.ErrInjected)
		is(t, f.Health(), faultstore.ErrInjected)
		_, err := f.Promote(t.Context())
		is(t, err, faultstore.ErrInjected)
		time.Sleep(time.Hour)
		f.shows(second, "a=3")
		f.SetHook(nil)
		time.Sleep(20 * time.Second)
		f.shows(third, "a=3", "b=1")
		ok(t, f.Health())
	})
}

func TestCleanUpMayOvertakeAFollower(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		f := s.follow()
		reached, release := f.holdReads(isData)
		store.commit("b=2")
		caughtUp := make(chan error)
		go func() { caughtUp <- f.CatchUp(t.Context()) }()
		<-reached
		store.commitBase("c=3")
		last := store.commit()
		synctest.Wait()
		release()
		ok(t, <-caughtUp)
		f.shows(last, "a=1", "b=2", "c=3")
	})
}

func TestAFollowerReportsDamageAndRecoversFromIt(t *testing.T) {
	for name, damage := range map[string]func(*site, string){
		"altered": (*site).flipBit,
		"missing": func(s *site, name string) { ok(s.t, s.Storage.Delete(s.t.Context(), name)) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				store := s.open()
				first := store.commit("a=1")
				f := s.follow()
				synctest.Wait()
				store.commit("a=2")
				segment := s.head().Latest().Operators[0].Tasks[0].Parts[0].Log[1].Object.Name
				damage(s, segment)
				equal(t, "the damaged object", as[*cairn.DamageError](t, f.CatchUp(t.Context())).Object, segment)
				_ = as[*cairn.DamageError](t, f.Health())
				_, err := cairn.Follow(t.Context(), s.options)
				_ = as[*cairn.DamageError](t, err)
				f.shows(first, "a=1")
				f.reaches(store.commitBase(), "a=2")
				ok(t, f.Health())
			})
		})
	}
}

// A merge leaves out a key that comes and goes, so no segment may be applied twice.
func TestAFollowerGoesOnExactlyWhereADownloadFailed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store, f := startSmallFollower(s)
		store.commit("fleeting=1")
		for i := range 10 {
			store.commit(bulky(40, fmt.Sprint(i))...)
		}
		log := s.head().Latest().Operators[0].Tasks[0].Parts[0].Log
		f.Fail(faultstore.Read, log[len(log)-1].Object.Name)
		is(t, f.CatchUp(t.Context()), faultstore.ErrInjected)
		synctest.Wait()
		ok(t, store.values.Clear("fleeting"))
		last := store.commit()
		f.SetHook(nil)
		before := f.Stats().Storage.BytesRead
		f.reaches(last, bulky(40, "9")...)
		if read := f.Stats().Storage.BytesRead - before; read > last.Bytes/2 {
			t.Errorf("the follower read %d of %d bytes again", read, last.Bytes)
		}
	})
}

// The log is larger than memory, so most failures leave some key groups ahead of the others.
func TestAFollowerGoesOnWhicheverReadFailed(t *testing.T) {
	for failing, failed := int32(1), true; failed; failing += 7 {
		inBubble(t, func(t *testing.T, s *site) {
			store, f := startSmallFollower(s)
			fleeting := numbered(40, "x")
			for i := range fleeting {
				fleeting[i] = "fleeting-" + fleeting[i]
			}
			store.commit(fleeting...)
			for i := range 4 {
				store.commit(bulky(100, fmt.Sprint(i))...)
			}
			f.failDataReadsAfter(failing)
			failed = f.CatchUp(t.Context()) != nil
			synctest.Wait()
			for key := range parsePairs(fleeting) {
				ok(t, store.values.Clear(key))
			}
			last := store.commit()
			f.SetHook(nil)
			f.reaches(last, bulky(100, "3")...)
			equal(t, "the copies", f.Stats().Copies, 1)
		})
	}
}

func startSmallFollower(s *site) (*kv, *follower) {
	store := s.open()
	store.commit()
	s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 256 << 10})
	f := s.follow()
	synctest.Wait()
	return store, f
}

// That a sound segment is the wrong one shows only at its end, when its start has been applied.
func TestAFollowerKeepsNothingOfASwappedSegment(t *testing.T) {
	for _, outage := range []string{"none", "within it", "before it"} {
		inBubble(t, func(t *testing.T, s *site) {
			s.options.Resources = cairn.NewResources(cairn.ResourceOptions{})
			store, f := startSmallFollower(s)
			stopHalfWayIf := func(when string) {
				if outage == when {
					f.failDataReadsAfter(5)
					is(t, f.CatchUp(t.Context()), faultstore.ErrInjected)
					synctest.Wait()
				}
			}
			plain := func(letter string) []string { return numbered(300, strings.Repeat(letter, 1000))[100:] } // keys of one length
			store.commit(plain("a")...)
			stopHalfWayIf("before it")
			last := store.commit(plain("b")...)
			log := s.head().Latest().Operators[0].Tasks[0].Parts[0].Log
			equal(t, "the size of the second segment", log[1].Object.Size, log[0].Object.Size)
			wrong, right := must(objects.ReadAll(t.Context(), s.Storage, log[0].Object)), must(objects.ReadAll(t.Context(), s.Storage, log[1].Object))
			replace := func(data []byte) {
				name := log[1].Object.Name
				ok(t, errors.Join(s.Storage.Delete(t.Context(), name), s.Storage.Create(t.Context(), name, bytes.NewReader(data), int64(len(data)))))
			}
			replace(wrong)
			stopHalfWayIf("within it")
			f.SetHook(nil)
			_ = as[*cairn.DamageError](t, f.CatchUp(t.Context()))
			synctest.Wait()
			replace(right)
			f.reaches(last, plain("b")...)
		})
	}
}

func (s *site) failDataReadsAfter(count int32) {
	var reads atomic.Int32
	s.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Read && isData(call.Name) && reads.Inc() > count {
			return faultstore.ErrInjected
		}
		return call.Do()
	})
}

func TestAFollowerSurvivesNewOwnersAndRewinds(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Retain = 5
		store := s.open()
		early := store.commit("a=1")
		saved := store.savepoint()
		f := s.follow()
		store.begin("lost=1").Cancel()

		store = s.open()
		ok(t, store.values.Clear("lost"))
		f.reaches(store.commit("b=2"), "a=1", "b=2")
		equal(t, "copies after a new owner", f.Stats().Copies, 1)

		s.options.Start = cairn.Start{Checkpoint: &early.ID}
		store = s.open()
		f.reaches(cairn.Result{ID: *store.Info().Restored}, "a=1")
		f.reaches(store.commit("c=3"), "a=1", "c=3")

		s.options.Start = cairn.Start{Savepoint: saved}
		f.reaches(s.open().commit("d=4"), "a=1", "d=4")

		s.options.Start = cairn.Start{Empty: true}
		store = s.open()
		ok(t, f.CatchUp(t.Context()))
		is(t, f.Read(readNothing), cairn.ErrNoState)
		f.reaches(store.commit("e=5"), "e=5")
	})
}

func TestAFollowerKeepsItsKeyGroupsThroughRescales(t *testing.T) {
	onBothDelegates(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		c.commitBases(numbered(100, "0")...)
		followers := []*follower{s.followTask(opTask(0), 2), s.followTask(opTask(1), 2)}
		check := func(value string) {
			t.Helper()
			all := map[string]string{}
			for _, f := range followers {
				ok(t, f.CatchUp(t.Context()))
				_, share := f.all()
				before := len(all)
				maps.Copy(all, share)
				equal(t, "keys that one follower alone has", len(all)-before, len(share))
			}
			equal(t, "the followers have the state", maps.Equal(all, parsePairs(numbered(100, value))), true)
		}
		for _, parallelism := range []int{3, 1, 2} {
			c.close()
			c = s.openCluster(parallelism)
			copies := followers[0].Stats().Copies
			c.commit(numbered(100, "log")...)
			check("log")
			equal(t, "copies after a rescale", followers[0].Stats().Copies, copies)
			c.commitBases(numbered(100, "base")...)
			check("base")
		}
	})
}

func TestFollowRefusesWhatDoesNotFit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.openCluster(2).commitBases("a=1")
		_, err := cairn.Follow(t.Context(), s.options)
		is(t, err, cairn.ErrIncompatible)
		says(t, err, `"op"`)
		for _, task := range [][2]int{{2, 2}, {-1, 2}, {0, 0}, {0, 129}} {
			if _, err := cairn.FollowTask(t.Context(), s.options, opTask(task[0]), task[1]); err == nil {
				t.Errorf("task %d of %d was followed", task[0], task[1])
			}
		}
		f := s.followTask(opTask(0), 1)
		_, err = f.Promote(t.Context())
		says(t, err, "Job.Promote")
		s.options.KeyGroups = 7
		_, err = cairn.FollowTask(t.Context(), s.options, opTask(0), 1)
		is(t, err, cairn.ErrIncompatible)
	})
}

// bulky is numbered with values of a kilobyte that do not compress.
func bulky(count int, prefix string) []string {
	pairs := numbered(count, prefix)
	random := rand.New(rand.NewPCG(1, uint64(len(prefix))))
	for i := range pairs {
		value := make([]byte, 1000)
		for j := range value {
			value[j] = byte(random.Uint32())
		}
		pairs[i] += string(value)
	}
	return pairs
}
