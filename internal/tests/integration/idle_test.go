package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// attend is the owner's loop for a while. It calls each, if not nil, whenever something is due.
func (s *kv) attend(d time.Duration, each func()) error {
	for end := time.After(d); ; {
		select {
		case <-end:
			return nil
		case <-s.Due():
		}
		if each != nil {
			each()
		}
		if _, err := s.RunDue(); err != nil {
			return err
		}
	}
}

func requestsOf(s cairn.StorageStats) uint64 { return s.Creates + s.Reads + s.Lists + s.Deletes }

func TestAnIdleStoreMakesFewRequestsAndDoesNotLookStale(t *testing.T) {
	const every, span = time.Second, 2 * time.Hour
	cases := map[string]func(t *testing.T, store *kv) (each func()){
		"nothing else": func(*testing.T, *kv) func() { return nil },
		"large operator state, set anew at each cut": func(t *testing.T, store *kv) func() {
			cell, err := state.NewCell(store, "cell", codec.String)
			ok(t, err)
			return func() { ok(t, cell.Set(strings.Repeat("x", 40<<10))) }
		},
		"a watermark that follows the clock": func(t *testing.T, store *kv) func() {
			return func() { ok(t, state.AdvanceWatermark(store, time.Now().UnixMilli())) }
		},
		"a sweep that finds nothing": func(t *testing.T, store *kv) func() {
			_, err := state.NewValue(store, "brief", codec.Int, codec.Int, state.TTL{After: 2 * time.Second})
			ok(t, err)
			return nil
		},
	}
	for name, prepare := range cases {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.options.Checkpoints.Every = every
				store := s.open()
				store.set("a=1")
				each := prepare(t, store)
				ok(t, store.attend(span, each))
				stats := store.Stats()
				if requests := requestsOf(stats.Storage); requests > uint64(span/every)/15 {
					t.Errorf("%d requests in %d intervals: %+v", requests, span/every, stats.Storage)
				}
				if age := time.Since(stats.Checkpoints.Last.Started); age > 62*every {
					t.Errorf("the last checkpoint looks %s old", age)
				}
				equal(t, "the last checkpoint", stats.Checkpoints.Last.ID, s.head().Latest().ID)
				ok(t, store.Health())

				watermark, timed := state.Watermark(store)
				store.set("a=2")
				ok(t, store.attend(every+every/2, nil))
				restored := s.crashed().open()
				restored.want("a=2")
				if got, _ := state.Watermark(restored); timed {
					equal(t, "the watermark", got, watermark)
				}
			})
		})
	}
}

func TestAnIdleStoreKeepsItsWatermarkWithinAMinute(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every = time.Second
		store := s.open()
		ok(t, store.attend(50*time.Minute, func() { ok(t, state.AdvanceWatermark(store, time.Now().UnixMilli())) }))
		if stored, _ := state.Watermark(s.crashed().open()); time.Since(time.UnixMilli(stored)) > 62*time.Second {
			t.Errorf("the stored watermark is %s old", time.Since(time.UnixMilli(stored)))
		}
	})
}

func TestAnIdleStoreStillCommitsEachHourSoOldCheckpointsGo(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every, s.options.Checkpoints.Retain = time.Minute, 2
		store := s.open()
		store.set("a=1")
		ok(t, store.attend(10*time.Hour, nil))
		if age := time.Since(s.head().Checkpoints[0].Time); age > 2*(time.Hour+time.Minute) {
			t.Errorf("a checkpoint from %s ago is retained", age)
		}
	})
}

func TestAnIdleJobWithASinkMakesFewRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every = time.Second
		store := s.open()
		output := faultstore.New(storage.NewMemory())
		writer, err := filesink.Attach(t.Context(), store.Store, filesink.Config{Suffix: ".txt", Storage: output})
		ok(t, err)
		visible := func() (files int) {
			for _, name := range names(t, output.Storage, "") {
				if !strings.HasPrefix(name, "_") {
					files++
				}
			}
			return files
		}
		for round := 1; round <= 2; round++ {
			_, err = fmt.Fprintln(writer, "line")
			ok(t, err)
			ok(t, store.attend(3*time.Second, nil))
			equal(t, "files published", visible(), round)
			ok(t, store.attend(time.Hour, nil))
		}
		if stats := store.Stats().Checkpoints; stats.Completed-stats.Unchanged > 30 {
			t.Errorf("%d checkpoints completed, of which %d were unchanged", stats.Completed, stats.Unchanged)
		}
	})
}

func TestAnIdleJobOfManyTasksMakesFewRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every = time.Second
		c := s.openCluster(4)
		attend := func(d time.Duration) {
			var owners sync.WaitGroup
			for _, task := range c.tasks {
				owners.Go(func() { _ = task.attend(d, nil) })
			}
			owners.Wait()
		}
		c.set(numbered(20, "1")...)
		attend(30 * time.Minute)
		if stats := c.Stats().Checkpoints; stats.Completed-stats.Unchanged > 25 || stats.Unchanged < 1700 {
			t.Errorf("%d checkpoints completed, of which %d were unchanged", stats.Completed, stats.Unchanged)
		}
		c.set("k0=2")
		attend(2 * time.Second)
		s.crashed().openCluster(4).want(append(numbered(20, "1"), "k0=2")...)
	})
}

func TestAnIdleStoreLearnsThatItIsFenced(t *testing.T) {
	for every, bound := range map[time.Duration]time.Duration{time.Second: 62 * time.Second, time.Minute: 7 * time.Minute} {
		inBubble(t, func(t *testing.T, s *site) {
			s.options.Checkpoints.Every = every
			store := s.open()
			store.set("a=1")
			ok(t, store.attend(150*time.Minute, nil))
			s.rival().open()
			is(t, store.attend(bound, nil), cairn.ErrFenced)
		})
	}
}

func TestACheckpointThatIsAskedForIsStoredThoughNothingHasChanged(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Checkpoints.Every = time.Second
		store := s.open()
		ok(t, store.attend(10*time.Second, nil))
		pending := store.begin()
		synctest.Wait() // a cut that was spared would be waited for in vain
		if latest := s.head().Latest().ID; latest != pending.ID() {
			t.Fatalf("after checkpoint %d, a restore would use %d", pending.ID(), latest)
		}
		s.rival().open()
		synctest.Wait()
		_, err := store.begin().Wait(t.Context())
		is(t, err, cairn.ErrFenced)
	})
}
