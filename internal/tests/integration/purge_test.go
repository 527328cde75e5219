package integration

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
)

// secret is in every key and value that must go. Tables share the first bytes of a key with its neighbour.
const secret = "-qZ7secretXk2"

// onEachDelegate runs in real time, with tables in which a secret can be found.
func onEachDelegate(t *testing.T, test func(t *testing.T, s *site)) {
	t.Run("lsm", func(t *testing.T) {
		s := onPebble(t)
		s.options.Delegate = lsm.New(lsm.WithoutCompression())
		test(t, s)
	})
	t.Run("memory", func(t *testing.T) {
		s := onPebble(t)
		s.options.Delegate = memory.New()
		test(t, s)
	})
}

// traces names the objects and local files that have the secret.
func (s *site) traces() (found []string) {
	for _, name := range names(s.t, s.Storage, "") {
		if content, _ := contentOf(s.t, s.Storage, name); bytes.Contains(content, []byte(secret)) {
			found = append(found, name)
		}
	}
	return append(found, s.localTraces()...)
}

func (s *site) localTraces() (found []string) {
	_ = filepath.WalkDir(s.options.WorkDir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret)) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// eventually waits for background deletes, which have no event.
func eventually(t *testing.T, wrong func() error) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); wrong() != nil; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal(wrong())
		}
	}
}

func (s *site) wantErased() {
	s.t.Helper()
	eventually(s.t, func() error {
		if found := s.traces(); len(found) > 0 {
			return fmt.Errorf("the secret is still in %v", found)
		}
		return nil
	})
}

func TestPurgeErasesWhatWasDeletedOverwrittenOrHasExpired(t *testing.T) {
	onEachDelegate(t, func(t *testing.T, s *site) {
		now := time.Now()
		s.options.Clock = func() time.Time { return now }
		store := s.open()
		brief, err := state.NewValue(store, "brief", codec.String, codec.Int, state.TTL{After: time.Hour})
		ok(t, err)
		small, err := state.NewCell(store, "small", codec.String)
		ok(t, err)
		// A table of one key has it as both of its bounds.
		store.commitBase("ana" + secret + "=1")
		store.commitBase(append(numbered(2000, "kept"), "bob="+secret)...)
		for i := range 3000 {
			ok(t, brief.Set(fmt.Sprint(i, secret), i))
		}
		ok(t, small.Set(secret))
		store.commitBase()
		now = now.Add(2 * time.Hour)
		store.commit("eve=" + secret) // the sweep's place is now an expired key
		store.commit()
		if len(s.traces()) < 2 {
			t.Fatalf("the secret is only in %v", s.traces())
		}

		ok(t, store.values.Clear("ana"+secret))
		ok(t, small.Set("public"))
		store.set("bob=public", "eve=public")
		ok(t, store.Materialize(t.Context())) // this closes the guard
		ok(t, store.Purge(t.Context()))
		s.wantErased()
		want := append(numbered(2000, "kept"), "bob=public", "eve=public")
		store.want(want...)
		s.crashed().wantRestored(want...)
	})
}

func TestPurgeErasesLargeOperatorStateAndAnEmptyStore(t *testing.T) {
	onEachDelegate(t, func(t *testing.T, s *site) {
		store := s.open()
		large, err := state.NewCell(store, "large", codec.Bytes)
		ok(t, err)
		ok(t, large.Set(bytes.Repeat([]byte(secret), 4000)))
		store.commitBase(secret + "=1")
		ok(t, large.Set(nil))
		ok(t, store.values.Clear(secret))
		ok(t, store.Purge(t.Context()))
		s.wantErased()
		store.commitBase("a=1")
		s.crashed().wantRestored("a=1")
	})
}

func TestPurgeInAJobErasesWhatTasksHaveInherited(t *testing.T) {
	for _, change := range [][2]int{{1, 3}, {3, 2}} {
		t.Run(fmt.Sprint(change), func(t *testing.T) {
			onEachDelegate(t, func(t *testing.T, s *site) {
				c := s.openCluster(change[0])
				for i := range 20 {
					c.set(fmt.Sprint("s", i, "=", secret))
				}
				c.commitBases(numbered(300, "kept")...)
				c.commit("late=" + secret)
				c.close()

				c = s.openCluster(change[1])
				c.dropNotices()
				c.commit()
				ok(t, c.tasks[0].Materialize(t.Context()))
				is(t, c.tasks[0].Purge(t.Context()), cairn.ErrMaterializationSkipped)
				c.commit()
				c.commit() // its trigger stands in for the notice
				for i := range 20 {
					ok(t, c.owner(fmt.Sprint("s", i)).values.Clear(fmt.Sprint("s", i)))
				}
				ok(t, c.owner("late").values.Clear("late"))
				for _, task := range c.tasks {
					ok(t, task.Purge(t.Context()))
				}
				elsewhere := s.crashed()
				elsewhere.options.WorkDir = t.TempDir()
				elsewhere.openCluster(change[1]).close() // the checkpoint from before is still whole
				c.commit()
				s.wantErased()
				c.want(numbered(300, "kept")...)
			})
		})
	}
}

func TestAFailedPurgeLosesNothingAndCanBeRepeated(t *testing.T) {
	onEachDelegate(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commitBase("a=1", "b="+secret)
		store.commit("b=2")
		s.Fail(faultstore.Create, "")
		is(t, store.Purge(t.Context()), faultstore.ErrInjected)
		s.SetHook(nil)
		ok(t, store.Purge(t.Context()))
		s.wantErased()
		store.want("a=1", "b=2")
		ok(t, store.Finish(t.Context()))
		is(t, store.Purge(t.Context()), cairn.ErrStopped)
	})
}

func TestAFollowerKeepsUpWithAPurgeAndErasesItsCopy(t *testing.T) {
	for name, kept := range map[string][]string{"with other keys": numbered(500, "kept"), "to an empty store": nil} {
		t.Run(name, func(t *testing.T) {
			onEachDelegate(t, func(t *testing.T, s *site) {
				elsewhere := s.rival()
				elsewhere.options.WorkDir = t.TempDir()
				store, f := s.open(), elsewhere.follow()
				f.reaches(store.commitBase(append(kept, "base="+secret)...), append(kept, "base="+secret)...)
				f.reaches(store.commit("log="+secret), append(kept, "base="+secret, "log="+secret)...)
				if f.options.Delegate.UsesDisk() && len(f.localTraces()) == 0 {
					t.Fatal("the secret is not on the follower's disk")
				}
				ok(t, store.values.Clear("base"))
				ok(t, store.values.Clear("log"))
				f.reaches(store.commit(), kept...) // so the purge changes nothing that it shows

				ok(t, store.Purge(t.Context()))
				f.reaches(*store.Stats().Checkpoints.Last, kept...)
				f.wantErased()
				f.reaches(store.commit("later=1"), append(kept, "later=1")...)
				f.promote().commitBase()
				f.wantErased()
			})
		})
	}
}
