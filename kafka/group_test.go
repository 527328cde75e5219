package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/kafka"
)

func TestRevokedPartitionsMoveWithTheirStateAndAllTheirTopics(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]kgo.Opt{
		"cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()),
		"eager":       kgo.Balancers(kgo.RoundRobinBalancer()),
		"server-side": kgo.ServerSideBalancer(),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3, 4)
			r.options.Client = append(r.options.Client, protocol)
			r.produce(20)
			first := r.start()
			r.settle(first)

			second := r.start()
			r.produce(20)
			r.settle(first, second)
			if name != "eager" && r.opened.Load() != 6 {
				t.Errorf("%d stores were opened, want 4 and the 2 that moved", r.opened.Load())
			}
			elsewhere := second.Partitions()[0]
			err := first.Do(t.Context(), elsewhere, func(*tally) error { return nil })
			if notAssigned, ok := errors.AsType[*kafka.NotAssignedError](err); !ok || notAssigned.Partition != elsewhere {
				t.Errorf("Do on another worker's partition: %v", err)
			}

			first.stop()
			r.produce(20)
			r.settle(second)
			check(t, second.Health())
			second.stop()
			if got := r.handled.Load(); got != 3*4*60 {
				t.Errorf("%d records were handled, want each once, since every hand-over checkpoints", got)
			}
			for _, topic := range r.topics {
				if got := r.Committed(r.options.Group, topic); !maps.Equal(got, map[int32]int64{0: 60, 1: 60, 2: 60, 3: 60}) {
					t.Errorf("the group's offsets are %v", got)
				}
			}
		})
	}
}

func TestLostPartitionIsDroppedWithoutACheckpoint(t *testing.T) {
	r := newRig(t, 1, 1)
	fake, w := r.Fake(), r.start()
	r.produce(10)
	r.settle(w)
	w.mustCheckpoint(0)
	r.produce(5)
	r.settle(w)

	fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
	eventually(t, "the partition is opened again", func() bool { return r.opened.Load() == 2 })
	r.settle(w)
	if got := r.handled.Load(); got != 20 {
		t.Errorf("%d records were handled, want 15 and the 5 after the checkpoint again", got)
	}
	w.stop()
}

// onWarning is a log that calls a function for each warning.
type onWarning func()

func (f onWarning) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("level=WARN")) {
		f()
	}
	return len(line), nil
}

// A partition that hears of a loss and of the end of its assignment at once could
// choose either, so there are many. One that is waiting takes whichever comes first.
func TestNoPartitionTakesALastCheckpointAfterALoss(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]kfake.Fault{
		"classic":     {Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID},
		"server-side": {Keys: []kmsg.Key{kmsg.ConsumerGroupHeartbeat}, Err: kerr.FencedMemberEpoch},
	} {
		t.Run(name, func(t *testing.T) {
			const partitions = 8
			r := newRig(t, 1, partitions)
			if name == "server-side" {
				r.options.Client = append(r.options.Client, kgo.ServerSideBalancer())
			}
			// A slow log gives the partitions time to act on a loss that is half announced.
			r.options.Store.Logger = slog.New(slog.NewTextHandler(onWarning(func() { time.Sleep(10 * time.Millisecond) }), nil))
			fake, w := r.Fake(), r.start()
			r.produce(1)
			r.settle(w)

			var cuts atomic.Int64
			var busy sync.WaitGroup
			for partition := range int32(partitions) {
				w.do(partition, func(s *tally) error {
					s.Store().AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) {
						cuts.Inc()
						return nil, nil
					}})
					return nil
				})
			}
			// All but two are busy until the worker has joined again.
			hold := newGate(t)
			for partition := range int32(partitions - 2) {
				entered := make(chan struct{})
				busy.Go(func() {
					_ = w.Do(t.Context(), partition, func(*tally) error {
						close(entered)
						return hold.wait(t.Context())
					})
				})
				<-entered
			}
			fake.Fault(loss)
			eventually(t, "the two are opened again", func() bool { return r.opened.Load() == partitions+2 })
			hold.open()
			busy.Wait()
			r.settle(w)
			if cuts.Load() > 0 || r.handled.Load() != 2*partitions {
				t.Errorf("there were %d cuts, and %d records were handled; want no cut, and each record twice", cuts.Load(), r.handled.Load())
			}
		})
	}
}

// fence takes a partition's location over, as a worker would that wakes from a long pause.
func (r *rig) fence() {
	r.t.Helper()
	options := r.options.Store
	options.Storage, options.Location = nil, options.Location+"/partition-0"
	intruder, err := cairn.Open(r.t.Context(), options)
	check(r.t, err)
	check(r.t, intruder.Close())
}

func (r *rig) useDirectory() {
	r.options.Store.Storage, r.options.Store.Location = nil, r.t.TempDir()
}

func TestFencedPartitionIsReopenedWhileStillAssigned(t *testing.T) {
	r := newRig(t, 1, 1)
	r.useDirectory()
	w := r.start()
	r.produce(10)
	r.settle(w)
	r.fence()
	if _, err := w.checkpoint(0).Wait(t.Context()); !errors.Is(err, cairn.ErrFenced) {
		t.Fatalf("a checkpoint after the takeover: %v", err)
	}
	eventually(t, "the partition is opened again", func() bool { return r.opened.Load() == 2 })
	r.produce(10)
	r.settle(w)
	w.stop()
}

// evict makes the coordinator deny that the worker is a member, while its heartbeats still
// succeed: the view of a process that has just woken. It returns the count of denials.
func (r *rig) evict() (denials *atomic.Int64, readmit func()) {
	fake, evicted, denials := r.Fake(), atomic.NewBool(true), atomic.NewInt64(0)
	fake.ControlKey(int16(kmsg.DescribeGroups), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if !evicted.Load() {
			return nil, nil, false
		}
		denials.Inc()
		response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
		response.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: r.options.Group, State: "Stable"}}
		return response, nil, true
	})
	return denials, func() { evicted.Store(false) }
}

func TestFencedWorkerThatIsNoLongerAMemberLeavesItsSuccessorAlone(t *testing.T) {
	r := newRig(t, 1, 1)
	r.useDirectory()
	w := r.start()
	r.settle(w)
	denials, _ := r.evict()
	options := r.options.Store
	options.Location += "/partition-0"
	successor, err := cairn.Open(t.Context(), options)
	check(t, err)
	defer successor.Close()

	w.checkpoint(0)
	eventually(t, "the worker has asked thrice", func() bool { return denials.Load() >= 3 })
	pending, err := successor.Checkpoint(t.Context())
	check(t, err)
	_, err = pending.Wait(t.Context())
	check(t, err)
	if err := w.Health(); err == nil || !strings.Contains(err.Error(), "partition 0") {
		t.Errorf("Health = %v", err)
	}
	w.stop()
}

// stallRestore holds up the opening of one partition.
func (r *rig) stallRestore(prefix string) *gate {
	restore := newGate(r.t)
	r.storage.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if call.Is(faultstore.List, prefix) {
			if err := restore.wait(ctx); err != nil {
				return err
			}
		}
		return call.Do()
	})
	return restore
}

func TestAssignmentIsCheckedAgainAfterOpen(t *testing.T) {
	r := newRig(t, 1, 1)
	r.produce(3)
	restore := r.stallRestore("partition-0/")
	w := r.start()
	<-restore.reached
	denials, readmit := r.evict()
	restore.open()
	eventually(t, "the worker has asked twice, or gone ahead", func() bool { return denials.Load() >= 2 || r.opened.Load() > 0 })
	if r.opened.Load() > 0 {
		t.Fatal("the handler was opened although the worker had left the group during the restore")
	}
	readmit()
	r.settle(w)
}

func TestSlowRestoreHoldsUpNeitherOtherPartitionsNorTheGroup(t *testing.T) {
	r := newRig(t, 1, 4)
	fake := r.Fake()
	r.options.Client = append(r.options.Client, kgo.SessionTimeout(r.SessionTimeout), kgo.RebalanceTimeout(r.SessionTimeout))
	r.produce(10)
	restore := r.stallRestore("partition-0/")
	first := r.start()
	eventually(t, "the other partitions are done", func() bool { return r.handled.Load() == 30 })

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := first.Do(ctx, 0, func(*tally) error { return nil }); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Do on a partition that is restoring: %v", err)
	}

	generation := fake.GroupInfo(r.options.Group).Epoch
	beats := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Observe: true, Count: -1})
	eventually(t, "both timeouts have passed", func() bool { return time.Duration(beats.Hits()-2)*100*time.Millisecond > r.SessionTimeout })
	if now := fake.GroupInfo(r.options.Group).Epoch; now != generation {
		t.Errorf("the group went from generation %d to %d", generation, now)
	}

	second := r.start()
	eventually(t, "a rebalance has ended", func() bool { return len(first.Partitions()) == 2 && len(second.Partitions()) == 2 })
	restore.open()
	r.settle(first, second)
}

func TestStuckHandlerIsCancelledAtTheHandOver(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.Client = append(r.options.Client, kgo.RebalanceTimeout(time.Second))
	stuck := newGate(t)
	r.onRecord = func(ctx context.Context, _ *tally, _ *kgo.Record) error { return stuck.wait(ctx) }
	r.produce(1)
	w := r.start()
	<-stuck.reached
	w.cancel()
	if err := w.result(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Run = %v, want the missed checkpoint", err)
	}
	stuck.open()
	r.settle(r.start())
}

func TestHandlerErrorEndsTheRunAndIsInNoCheckpoint(t *testing.T) {
	r := newRig(t, 1, 2)
	r.options.Store.Checkpoints.Every = 5 * time.Millisecond
	bad, closed := errors.New("bad record"), atomic.NewInt64(0)
	r.handler.Close = func(context.Context, *tally) error { closed.Inc(); return nil }
	r.onRecord = func(_ context.Context, _ *tally, record *kgo.Record) error {
		if record.Partition == 1 && record.Offset == 7 {
			return bad
		}
		return nil
	}
	r.produce(10)
	err := r.start().result()
	if !errors.Is(err, bad) || !strings.Contains(err.Error(), "partition 1") || !strings.Contains(err.Error(), "offset 7") {
		t.Fatalf("Run = %v", err)
	}
	if closed.Load() != r.opened.Load() {
		t.Errorf("%d handlers were opened and %d closed", r.opened.Load(), closed.Load())
	}
	r.onRecord = nil
	r.settle(r.start())
}

func TestCutInsideAHandlerIsRefused(t *testing.T) {
	r := newRig(t, 1, 1)
	r.onRecord = func(ctx context.Context, s *tally, _ *kgo.Record) error {
		_, err := s.Store().Checkpoint(ctx)
		return err
	}
	r.produce(1)
	if err := r.start().result(); err == nil || !strings.Contains(err.Error(), "half a record") {
		t.Fatalf("Run = %v", err)
	}
}

func TestFailingCheckpointsShowInHealthAndThenEndTheRun(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.Store.Checkpoints.FailureLimit = 2
	w := r.start()
	r.settle(w)
	r.storage.Fail(faultstore.Create, "partition-0/")
	if _, err := w.checkpoint(0).Wait(t.Context()); err == nil || w.Health() == nil {
		t.Fatalf("the checkpoint gave %v, and Health %v", err, w.Health())
	}
	w.checkpoint(0)
	if err := w.result(); !errors.Is(err, cairn.ErrTooManyFailures) {
		t.Fatalf("Run = %v", err)
	}
}

func TestGroupThatRefusesTheWorkerEndsTheRun(t *testing.T) {
	r := newRig(t, 1, 1)
	r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	if err := r.start().result(); !errors.Is(err, kerr.GroupAuthorizationFailed) {
		t.Fatalf("Run = %v", err)
	}
}

func TestStaleMembershipIsNoRefusal(t *testing.T) {
	r := newRig(t, 1, 1)
	stale := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.RebalanceInProgress})
	r.produce(1)
	r.runOnce()
	if stale.Hits() == 0 {
		t.Fatal("no join was refused")
	}
}

func TestStoresFollowTheAssignment(t *testing.T) {
	r := newRig(t, 1, 2)
	w := r.start()
	r.settle(w)
	if names := slices.Sorted(maps.Keys(maps.Collect(w.Stores()))); !slices.Equal(names, []string{r.options.Group + "/partition-0", r.options.Group + "/partition-1"}) {
		t.Errorf("the stores are %q", names)
	}
	w.stop()
	if stores := maps.Collect(w.Stores()); len(stores) > 0 {
		t.Errorf("after Run the stores are %v", stores)
	}
	if err := w.Run(t.Context()); err == nil {
		t.Error("a second Run was accepted")
	}
}
