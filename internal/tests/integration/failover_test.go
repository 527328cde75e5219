package integration

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func (c *cluster) restart(index int) *kv {
	c.t.Helper()
	ok(c.t, c.Failover(opTask(index)))
	ok(c.t, c.tasks[index].Close())
	return c.start(index)
}

func TestOnlyTheFailedRegionRestores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(3)
		c.commitBases(numbered(30, "old")...)
		last := c.commit(numbered(30, "checkpointed")...)
		c.set(numbered(30, "new")...)
		_, err := c.Assign(t.Context(), opTask(1))
		says(t, err, "fail its region over")

		equal(t, "restored", *c.restart(1).Info().Restored, last.ID)
		var want []string
		for key := range parsePairs(numbered(30, "")) {
			want = append(want, key+map[bool]string{true: "=checkpointed", false: "=new"}[c.owner(key) == c.tasks[1]])
		}
		c.want(want...)
		c.commitBases()
		c.close()
		s.wantClean()
		s.openCluster(3).want(want...)
	})
}

func TestFailoverAbortsPendingCheckpointsAndRefusesTheOldAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		c.commit(numbered(10, "1")...)
		release := c.hold(0)
		pending := c.begin(numbered(10, "2")...)
		ok(t, c.tasks[0].Materialize(t.Context()))
		synctest.Wait()
		late, old := release(), c.tasks[0]

		ok(t, c.Failover(opTask(0), opTask(1)))
		failed(t, pending, checkpoint.Failover)
		synctest.Wait()
		is(t, old.Err(), cairn.ErrStaleAttempt)
		c.start(0)
		c.start(1)
		next := c.trigger()
		renumbered := sealed.Open(late[0])
		renumbered.Checkpoint = next.ID() // not even for a checkpoint that is pending
		late[0] = sealed.In[cairn.Report](renumbered)
		is(t, c.Receive(late[0]), cairn.ErrStaleAttempt)
		completed(t, c.cutAt(next, c.tasks...))
		c.want(numbered(10, "1")...)
		synctest.Wait()
		s.wantClean() // the old attempt's base and segment are gone
	})
}

func TestAnUploadThatLandsAfterItsTaskWasFailedOverIsDropped(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		c.commit("a=1")
		c.commit()
		old := c.owner("a")
		gate := s.Hold(faultstore.Create, "data/")
		materialized := make(chan error)
		go func() { materialized <- old.Materialize(t.Context()) }()
		<-gate.Reached
		c.restart(old.Info().Task.Index)
		if <-materialized == nil {
			t.Fatal("the old attempt adopted a base")
		}
		c.commit("b=1")
		synctest.Wait()
		needed := len(names(t, s, "data/"))

		gate.Open()
		<-gate.Passed
		equal(t, "objects once the upload has landed", len(names(t, s, "data/")), needed+1)
		time.Sleep(time.Minute)
		synctest.Wait()
		s.wantClean()
		s.crashed().openCluster(2).want("a=1", "b=1")
	})
}

func TestFailoverSettlesACommitInDoubtBeforeAnyTaskRestores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(1)
		c.commit("a=1")
		var land func() error
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if !call.Is(faultstore.Create, checkpoint.HeadPrefix) {
				return call.Do()
			}
			if land == nil {
				land = call.Do
			}
			return context.DeadlineExceeded
		})
		failed(t, c.begin("a=2"), checkpoint.CommitFailed)
		ok(t, c.Failover(opTask(0)))
		_, err := c.Assign(t.Context(), opTask(0))
		says(t, err, "still unknown")

		s.SetHook(nil)
		c.start(0).want("a=1")
		is(t, land(), storage.ErrExists)
		s.crashed().openCluster(1).want("a=1")
	})
}

// lists is the three kinds of operator state of one task.
type lists struct {
	split, union *state.OperatorList[string]
	rules        *state.BroadcastMap[string, string]
}

func listsOf(task *kv) (l lists) {
	var err error
	l.split, err = state.NewSplitList(task, "split", codec.String)
	ok(task.t, err)
	l.union, err = state.NewUnionList(task, "union", codec.String)
	ok(task.t, err)
	l.rules, err = state.NewBroadcastMap(task, "rules", codec.String, codec.String)
	ok(task.t, err)
	return l
}

func (l lists) want(t *testing.T, split, union string) {
	t.Helper()
	for list, want := range map[*state.OperatorList[string]]string{l.split: split, l.union: union} {
		got, err := list.Get()
		ok(t, err)
		equal(t, "list", fmt.Sprint(got), want)
	}
	rule, _, err := l.rules.Get("rule")
	ok(t, err)
	equal(t, "broadcast", rule, "on")
}

// withLists checkpoints two tasks whose split lists are uneven, so that dealing them out again would show.
func withLists(s *site) *cluster {
	c := s.openCluster(2)
	for i, split := range [][]string{{"a", "b", "c", "d"}, {"e"}} {
		l := listsOf(c.tasks[i])
		ok(s.t, l.split.Set(split))
		ok(s.t, l.union.Append(fmt.Sprint("u", i)))
		ok(s.t, l.rules.Put("rule", "on"))
	}
	c.commit()
	return c
}

func TestARestartedTaskGetsTheWholeUnionAndItsOwnSplit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := withLists(s)
		listsOf(c.restart(1)).want(t, "[e]", "[u0 u1]")
		listsOf(c.restart(0)).want(t, "[a b c d]", "[u0 u1]")
	})
}

func TestRescalingDealsSplitListsOutAndCopiesBroadcastState(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		withLists(s).close()
		for parallelism, want := range map[int][]string{1: {"[a b c d e]"}, 3: {"[a d]", "[b e]", "[c]"}} {
			c := s.crashed().openCluster(parallelism)
			for i := range c.tasks {
				listsOf(c.tasks[i]).want(t, want[i], "[u0 u1]")
				// Before any checkpoint at the new parallelism, a failover must deal the same way.
				listsOf(c.restart(i)).want(t, want[i], "[u0 u1]")
			}
		}
	})
}

func TestATaskThatOutlivesItsCoordinatorIsRefusedAndRestores(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		old := s.openCluster(1)
		old.commit("a=1")
		ok(t, old.tasks[0].Materialize(t.Context()))
		release := old.hold(0)
		old.begin("a=2")
		synctest.Wait()

		c := s.rival().openCluster(1)
		pending := c.trigger()
		survivor := release()[0]
		equal(t, "the acknowledged ID", sealed.Open(survivor).Checkpoint, pending.ID())
		is(t, c.Receive(survivor), cairn.ErrStaleAttempt)
		barrier := cairn.Trigger{ID: pending.ID() + 1, Epoch: c.tasks[0].Info().Attempt.Epoch}
		is(t, old.tasks[0].Cut(barrier), cairn.ErrStaleAttempt)

		completed(t, c.cutAt(pending, c.tasks...))
		s.crashed().openCluster(1).want("a=1")
	})
}

func TestTheSurvivorOfTwoOverlappingCheckpointsRestores(t *testing.T) {
	for survivor, value := range []string{"first", "second"} {
		t.Run(value, func(t *testing.T) {
			s := onPebble(t)
			c := s.openCluster(2)
			c.commit(numbered(20, "base")...)
			for _, task := range c.tasks {
				ok(t, task.Materialize(t.Context())) // only the two pending checkpoints will name its tables
			}
			gate := s.Hold(faultstore.Create, "data/")
			overlapping := []*cairn.Pending{c.begin("a=first")}
			<-gate.Reached // both name this segment, so neither can complete yet
			overlapping = append(overlapping, c.begin("a=second"))
			overlapping[1-survivor].Cancel()
			gate.Open()
			equal(t, "completed", completed(t, overlapping[survivor]).ID, overlapping[survivor].ID())
			c.close()
			s.wantClean()
			s.options.WorkDir = t.TempDir()
			s.openCluster(2).want(append(numbered(20, "base"), "a="+value)...)
		})
	}
}

func TestBasesAreConfirmedThoughEveryNoticeIsLost(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Every = time.Second
		c := s.openCluster(2)
		c.dropNotices()
		for i := range 20 {
			c.commit(numbered(10, fmt.Sprint(i))...)
			time.Sleep(time.Second)
		}
		for _, task := range c.tasks {
			if stats := task.Stats().Materializer; stats.Confirmed < 9 {
				t.Fatalf("task %s: %+v", task.Info().Task, stats)
			}
		}
	})
}

func TestAFinishedTaskIsInLaterCheckpointsAndSavepoints(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		destination := s.newDestination()
		c := s.openCluster(2)
		c.commitBases(numbered(10, "1")...)
		c.set(numbered(10, "2")...)
		pending := c.cutAt(c.trigger(), c.tasks[1]) // task 0 ends before it sees the trigger
		ok(t, c.tasks[0].Finish(t.Context()))
		ok(t, c.tasks[0].Close())
		completed(t, pending)
		completed(t, c.cutAt(c.trigger(), c.tasks[1]))
		saving, err := c.Savepoint(t.Context(), destination, cairn.SavepointOptions{})
		ok(t, err)
		completed(t, c.cutAt(saving, c.tasks[1]))
		c.close()

		restored := s.openCluster(2)
		restored.want(numbered(10, "2")...)
		equal(t, "finished", [2]bool{restored.tasks[0].Info().Finished, restored.tasks[1].Info().Finished}, [2]bool{true, false})
		fresh := newSite(t)
		fresh.options.Start.Savepoint = destination
		fresh.openCluster(3).want(numbered(10, "2")...)
	})
}
