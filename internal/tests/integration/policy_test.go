package integration

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func (c *cluster) wantFailures(consecutive int) {
	c.t.Helper()
	synctest.Wait()
	equal(c.t, "consecutive failures", c.Stats().Checkpoints.ConsecutiveFailures, consecutive)
}

func TestFailedCommitsAreCountedAndFailTheJobByDefault(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var log strings.Builder
		s.options.Logger = slog.New(slog.NewTextHandler(&log, nil))
		store := s.open()
		store.commit("a=1")
		s.Fail(faultstore.Create, checkpoint.HeadPrefix)
		for range 4 {
			time.Sleep(time.Hour) // far longer than an outage that is ridden out
			failed(t, store.begin("a=2"), checkpoint.CommitFailed)
			is(t, store.Health(), faultstore.ErrInjected)
			ok(t, store.Err())
		}
		equal(t, "warnings", strings.Count(log.String(), `level=WARN msg="checkpoint failed"`), 4)
		failed(t, store.begin(), checkpoint.CommitFailed)

		<-store.Job().Done()
		_, err := store.RunDue()
		is(t, err, cairn.ErrTooManyFailures)
		is(t, err, faultstore.ErrInjected)
		s.rival().wantRestored("a=1")
	})
}

func TestEachKindOfFailureCountsOncePerCheckpoint(t *testing.T) {
	// Both tasks fail, each time.
	for reason, fail := range map[checkpoint.Reason]func(c *cluster) *cairn.Pending{
		checkpoint.TaskFailed: func(c *cluster) *cairn.Pending {
			pending := c.trigger()
			synctest.Wait()
			for _, task := range c.tasks {
				fault := faultstore.ErrInjected
				task.AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) { return nil, fault }})
				_, err := task.RunDue()
				is(c.t, err, fault)
				fault = nil
			}
			return pending
		},
		checkpoint.UploadFailed: func(c *cluster) *cairn.Pending {
			c.Fail(faultstore.Create, "data/")
			return c.begin(numbered(20, "x")...)
		},
		checkpoint.Declined: func(c *cluster) *cairn.Pending {
			pending := c.trigger()
			for _, task := range c.tasks {
				task.Decline(cairn.Trigger{ID: pending.ID(), Epoch: task.Info().Attempt.Epoch}, errors.New("alignment took too long"))
			}
			return pending
		},
		checkpoint.TimedOut: func(c *cluster) *cairn.Pending { return c.trigger() },
		checkpoint.CommitFailed: func(c *cluster) *cairn.Pending {
			c.Fail(faultstore.Read, checkpoint.HeadPrefix)
			return c.begin()
		},
	} {
		t.Run(reason.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				c := s.openCluster(2)
				for i := range 2 {
					failed(t, fail(c), reason)
					c.wantFailures(i + 1)
				}
				equal(t, "failures by reason", c.Stats().Checkpoints.Failed[reason], 2)
				s.SetHook(nil)
				c.commit()
				c.wantFailures(0)
				ok(t, c.Health())
			})
		})
	}
}

func TestAnOlderCheckpointsLateFailureDoesNotCount(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		release := c.hold(0)
		older := c.trigger()
		c.tasks[0].Decline(cairn.Trigger{ID: older.ID(), Epoch: 1}, errors.New("late"))
		decline := release()
		newer := c.commit()
		ok(t, c.Receive(decline[0]))
		time.Sleep(time.Hour) // nor does it expire
		c.wantFailures(0)
		equal(t, "subsumed", c.Stats().Checkpoints.Failed[checkpoint.Subsumed], 1)
		equal(t, "what the older one's Wait gives", completed(t, older).ID, newer.ID)
	})
}

func TestFailuresThatAreNobodysFaultDoNotCount(t *testing.T) {
	for reason, fail := range map[checkpoint.Reason]func(c *cluster) *cairn.Pending{
		checkpoint.Shutdown: func(c *cluster) *cairn.Pending {
			defer c.Close()
			return c.trigger()
		},
		checkpoint.Failover: func(c *cluster) *cairn.Pending {
			defer func() { ok(c.t, c.Failover(opTask(0))) }()
			return c.trigger()
		},
		checkpoint.NotRunning: func(c *cluster) *cairn.Pending {
			ok(c.t, c.Failover(opTask(0)))
			return c.trigger()
		},
		checkpoint.TaskClosing: func(c *cluster) *cairn.Pending {
			defer c.tasks[1].Close()
			return c.trigger()
		},
		checkpoint.SavepointFailed: func(c *cluster) *cairn.Pending {
			pending, err := c.Savepoint(c.t.Context(), storage.NewMemory(), cairn.SavepointOptions{Stop: true})
			ok(c.t, err)
			return pending // nobody cuts, so it expires
		},
		checkpoint.Canceled: func(c *cluster) *cairn.Pending {
			pending := c.trigger()
			pending.Cancel()
			return pending
		},
	} {
		t.Run(reason.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.options.Checkpoints.FailureLimit = 1
				c := s.openCluster(2)
				failed(t, fail(c), reason)
				c.wantFailures(0)
				equal(t, "the job failed", errors.Is(c.Err(), cairn.ErrTooManyFailures), false)
			})
		})
	}
}

func TestPartlyFinishedUnionStateAbortsWithoutCounting(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(2)
		for _, task := range c.tasks {
			offsets, err := state.NewUnionList(task, "offsets", codec.String)
			ok(t, err)
			ok(t, offsets.Append("x"))
		}
		ok(t, c.tasks[0].Finish(t.Context()))
		failed(t, c.cutAt(c.trigger(), c.tasks[1]), checkpoint.UnionStateFinished)
		c.wantFailures(0)
		says(t, c.Health(), "union_state_finished", `"op"`)

		ok(t, c.tasks[1].Finish(t.Context()))
		completed(t, c.trigger())
	})
}

func TestPeriodicCheckpointsKeepTheirPaceAndTheirPause(t *testing.T) {
	for name, test := range map[string]struct {
		policy cairn.CheckpointPolicy
		// upload is how long each checkpoint takes; want is how many begin in a minute.
		upload time.Duration
		want   int
	}{
		"every":             {cairn.CheckpointPolicy{Every: 10 * time.Second}, time.Second, 6},
		"one at a time":     {cairn.CheckpointPolicy{Every: 10 * time.Second}, 25 * time.Second, 3},
		"several in flight": {cairn.CheckpointPolicy{Every: 10 * time.Second, MaxInFlight: 3}, 25 * time.Second, 6},
		"minimum pause":     {cairn.CheckpointPolicy{Every: 10 * time.Second, MaxInFlight: 3, MinPause: 15 * time.Second}, 5 * time.Second, 3},
		"never":             {cairn.CheckpointPolicy{}, time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				s.options.Checkpoints = test.policy
				store := s.open()
				store.AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) {
					return func(ctx context.Context) error {
						select {
						case <-time.After(test.upload):
						case <-ctx.Done():
						}
						return ctx.Err()
					}, nil
				}})
				cuts, end := 0, time.After(time.Minute+time.Millisecond)
				for running := true; running; {
					select {
					case <-store.Due():
						triggers, err := store.RunDue()
						ok(t, err)
						cuts += len(triggers)
					case <-end:
						running = false
					}
				}
				equal(t, "checkpoints", cuts, test.want)
			})
		})
	}
}

func TestCheckpointsInFlightAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		gate := s.Hold(faultstore.Create, "data/")
		first := store.begin("a=1")
		for range 63 {
			store.begin()
		}
		_, err := store.Checkpoint(t.Context())
		is(t, err, cairn.ErrBusy)
		gate.Open()
		completed(t, first)
		synctest.Wait()
		equal(t, "in flight", store.Stats().Checkpoints.InFlight, 0)
	})
}

func TestHealthShowsATaskThatIsNotRunningOnlyUntilItRuns(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := s.openCluster(1)
		s.Fail(faultstore.Create, "data/")
		failed(t, c.begin("a=1"), checkpoint.UploadFailed)
		s.SetHook(nil)
		ok(t, c.Failover(opTask(0)))
		failed(t, c.trigger(), checkpoint.NotRunning)
		says(t, c.Health(), "not_running", "upload_failed")

		c.start(0)
		equal(t, "the failure in Health", as[*cairn.Failure](t, c.Health()).Reason, checkpoint.UploadFailed)
	})
}

func TestAStoreIsHealthyAfterARestoreThatOutlastsItsCheckpointInterval(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.open().commit("a=1")
		s = s.crashed()
		s.options.Checkpoints.Every = time.Second
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Is(faultstore.Read, "data/") {
				time.Sleep(2500 * time.Millisecond)
			}
			return call.Do()
		})
		store := s.open()
		equal(t, "the restore outlasts the interval", store.Stats().RestoreTime > 2*time.Second, true)
		ok(t, store.Health())
	})
}
