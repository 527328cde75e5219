package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func timersOf(task *kv) *state.Timers[string] {
	timers, err := state.NewEventTimers(task, "timers", codec.String)
	ok(task.t, err)
	return timers
}

// fire advances every task, and returns the keys whose timers fired, each on its owner.
func (c *cluster) fire(to int64) (keys []string) {
	for _, task := range c.tasks {
		ok(c.t, timersOf(task).Advance(to, func(key string, _ int64) error {
			equal(c.t, "the task of "+key, task.Info().Task, c.owner(key).Info().Task)
			keys = append(keys, key)
			return nil
		}))
	}
	slices.Sort(keys)
	return keys
}

func TestKeysAndTimersMoveToTheirNewOwnersWithOnlyALog(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var keys []string
		for round, parallelism := range []int{2, 5, 3, 1, 4} {
			c := s.openCluster(parallelism)
			if round > 0 {
				c.want(numbered(len(keys), fmt.Sprint(round-1))...)
			}
			timers := map[*kv]*state.Timers[string]{}
			for _, task := range c.tasks {
				timers[task] = timersOf(task)
			}
			for range 20 {
				key := fmt.Sprint("k", len(keys))
				keys = append(keys, key)
				ok(t, timers[c.owner(key)].Set(key, 100))
				c.commit(numbered(len(keys), fmt.Sprint(round))...)
			}
			c.close()
			s.wantClean()
		}
		equal(t, "has a base", s.latestPart().Base != nil, false)
		slices.Sort(keys)
		equal(t, "fired", fmt.Sprint(s.openCluster(7).fire(100)), fmt.Sprint(keys))
	})
}

func TestOfTwoTimersAtOneInstantOnlyTheUnfiredSurvivesARescale(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(1)
		timers := timersOf(c.tasks[0])
		parted, err := state.NewRouter(codec.String, 128, 2)
		ok(t, err)
		var keys [2]string
		for key := range parsePairs(numbered(20, "")) {
			task, err := parted.Task(key)
			ok(t, err)
			keys[task] = max(keys[task], key)
		}
		ok(t, timers.Set(keys[0], 50))
		ok(t, timers.Set(keys[1], 50))
		var left []string
		is(t, timers.Advance(50, func(key string, _ int64) error {
			if left != nil {
				return context.Canceled // the second one stays set
			}
			left = slices.DeleteFunc(slices.Clone(keys[:]), func(k string) bool { return k == key })
			return nil
		}), context.Canceled)
		c.commit()
		c.close()
		equal(t, "fired", fmt.Sprint(s.openCluster(2).fire(50)), fmt.Sprint(left))
	})
}

func TestTheWatermarkAndListOrderSurviveScalingIn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		listOf := func(task *kv) *state.List[string, int64] {
			list, err := state.NewList(task, "list", codec.String, codec.Int64)
			ok(t, err)
			return list
		}
		c := s.openCluster(2)
		ok(t, state.AdvanceWatermark(c.tasks[0], 70))
		ok(t, state.AdvanceWatermark(c.tasks[1], 90))
		ok(t, listOf(c.owner("k")).Append("k", 1, 2, 3))
		c.commit()
		c.close()

		merged := s.openCluster(1).tasks[0]
		watermark, _ := state.Watermark(merged)
		equal(t, "watermark", watermark, 90)
		list := listOf(merged)
		ok(t, list.Append("k", 4))
		got, err := list.Get("k")
		ok(t, err)
		equal(t, "list", fmt.Sprint(got), "[1 2 3 4]")
	})
}

func TestAKeyDeletedAfterScalingOutStaysDeletedAfterScalingIn(t *testing.T) {
	for deleter := range 2 {
		s := onPebble(t)
		c := s.openCluster(1)
		c.commitBases(numbered(40, "x")...)
		c.close()

		c = s.openCluster(2)
		for key := range c.tasks[deleter].all() {
			ok(t, c.tasks[deleter].values.Clear(key))
		}
		var kept []string
		for key := range c.tasks[1-deleter].all() {
			kept = append(kept, key+"=x")
		}
		c.commit()
		ok(t, c.tasks[deleter].Materialize(t.Context())) // the other task still names the shared base
		c.commit()
		c.close()

		c = s.openCluster(1)
		c.want(kept...)
		c.commitBases()
		c.close()
		s.wantClean()
		s.openCluster(3).want(kept...)
	}
}

func TestScalingOutReadsOnlyWhatOverlapsAndUploadsNoTableAgain(t *testing.T) {
	s := onPebble(t)
	c := s.openCluster(2)
	pairs := noise("k", 4000, 1000)
	size := c.commitBases(pairs...).Bytes
	c.close()

	s.options.WorkDir = t.TempDir()
	c = s.openCluster(4)
	c.want(pairs...)
	c.commit()
	for _, task := range c.tasks {
		stats := task.Stats().Storage
		if stats.BytesWritten > 0 || stats.BytesRead > size*6/10 {
			t.Fatalf("task %s, with a quarter of %d bytes: %+v", task.Info().Task, size, stats)
		}
		ok(t, task.Materialize(t.Context()))
		if uploaded := task.Stats().Materializer.UploadedBytes; uploaded > size/50 {
			t.Fatalf("task %s uploaded %d bytes for its first base", task.Info().Task, uploaded)
		}
	}
}

func TestMaterializationIDsGoOnAboveThoseOfEveryTask(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		busy := c.owner("k")
		for i := range 4 {
			c.commit(fmt.Sprint("k=", i))
			synctest.Wait()
			ok(t, busy.Materialize(t.Context()))
		}
		c.commit()
		c.close()

		c = s.openCluster(3)
		for _, task := range c.tasks {
			equal(t, "open IDs", len(task.Stats().Materializer.Open), 0)
		}
		c.commitBases(numbered(20, "x")...)
		for _, task := range s.head().Latest().Operators[0].Tasks {
			equal(t, "the base's ID", task.Parts[0].Base.ID, 4)
		}
	})
}

func TestAJobRescalesFromASavepoint(t *testing.T) {
	for name, options := range map[string]cairn.SavepointOptions{"native": {}, "canonical stop": {Canonical: true, Stop: true}} {
		t.Run(name, func(t *testing.T) {
			destination, err := storage.NewDir(t.TempDir())
			ok(t, err)
			c := onPebble(t).openCluster(3)
			c.commitBases(numbered(50, "old")...)
			c.set(numbered(50, "saved")...)
			pending, err := c.Savepoint(t.Context(), destination, options)
			ok(t, err)
			completed(t, c.cutAt(pending, c.tasks...))
			for _, parallelism := range []int{2, 5} {
				s := onPebble(t)
				s.options.Start.Savepoint = destination
				s.openCluster(parallelism).want(numbered(50, "saved")...)
			}
		})
	}
}

func TestOperatorsCanBeAddedButDroppingStateIsExplicit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		running := s.openCluster(2)
		running.commit("a=1")
		other := cairn.JobOptions{Operators: []cairn.Operator{{Name: "other", Parallelism: 1, Source: true}}}
		_, err := cairn.OpenJob(t.Context(), s.options, other)
		is(t, err, cairn.ErrIncompatible)
		says(t, err, `"op"`, "DropOperators")
		running.commit() // the refusal has fenced nobody
		running.close()

		both := s.openJob(cairn.JobOptions{Operators: append(shape(1).Operators, other.Operators...)})
		for operator, want := range map[string][]string{"op": {"a=1"}, "other": nil} {
			store, err := both.OpenTask(t.Context(), cairn.TaskID{Operator: operator})
			ok(t, err)
			newKV(t, store).want(want...)
			ok(t, store.Finish(t.Context()))
		}
		pending, err := both.Checkpoint()
		ok(t, err)
		completed(t, pending)
		s.crashed().openCluster(1).want("a=1") // an operator without state needs no option

		other.DropOperators = []string{"op"}
		job := s.openJob(other)
		store, err := job.OpenTask(t.Context(), cairn.TaskID{Operator: "other"})
		ok(t, err)
		ok(t, newKV(t, store).Finish(t.Context()))
		pending, err = job.Checkpoint()
		ok(t, err)
		completed(t, pending)
		ok(t, job.Close())
		equal(t, "objects left", len(names(t, s, "data/")), 0)
	})
}

func TestOtherKeyGroupsAreRefusedWithTheReason(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.KeyGroups = 16
		store := s.open()
		store.commit("a=1")
		saved := store.savepoint()
		s.options.KeyGroups = 32
		says(t, s.openErr(), "16 key groups, not 32")
		s.options.KeyGroups = 0
		equal(t, "key groups", s.open().Info().KeyGroups, 16)

		manifest, err := savepoint.Read(t.Context(), saved)
		ok(t, err)
		sealed.Open(manifest).KeyGroupFunction = "murmur"
		s.options.Start.Savepoint = storage.NewMemory()
		_, err = savepoint.Copy(t.Context(), manifest, saved, s.options.Start.Savepoint)
		ok(t, err)
		is(t, s.openErr(), cairn.ErrIncompatible)
		says(t, s.openErr(), `"murmur"`)
	})
}

func TestAKeyOfAnotherTaskIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		wrong := c.tasks[1-c.owner("k").Info().Task.Index]
		is(t, wrong.values.Set("k", "x"), cairn.ErrWrongTask)
		c.commit()
	})
}
