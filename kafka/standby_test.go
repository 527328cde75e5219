package kafka_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// followed returns nil unless the worker follows the partition, and has a checkpoint of it.
func (w *worker) followed(partition int32) (counts map[string]int64) {
	_ = w.Read(partition, func(view *cairn.View) error {
		values, err := state.NewValue(view, "counts", codec.String, codec.Int64)
		check(w.t, err)
		counts = map[string]int64{}
		for entry, err := range values.All() {
			if err != nil {
				return err
			}
			counts[entry.Key] = entry.Value
		}
		return nil
	})
	return counts
}

// awaitStandbys waits until one worker that does not own it shows each partition as it was produced.
func (r *rig) awaitStandbys(workers ...*worker) {
	r.t.Helper()
	eventually(r.t, "each partition has its standby", func() bool {
		var all []int32
		for _, w := range workers {
			for _, partition := range w.Following() {
				if all = append(all, partition); slices.Contains(w.Partitions(), partition) || !maps.Equal(w.followed(partition), r.want[partition]) {
					return false
				}
			}
		}
		slices.Sort(all)
		return len(all) == int(r.partitions) && len(slices.Compact(all)) == int(r.partitions)
	})
}

func TestAPartitionGoesToTheWorkerThatFollowsIt(t *testing.T) {
	t.Run("when its owner leaves", func(t *testing.T) { checkInheritance(t, newRig(t, 1, 12), (*worker).stop) })
	t.Run("when its owner dies", func(t *testing.T) {
		r := newRig(t, 1, 12)
		fake := r.Fake()
		r.options.Client = append(r.options.Client, kgo.SessionTimeout(r.SessionTimeout))
		checkInheritance(t, r, func(w *worker) {
			// The group is not told, and finds out when the session ends.
			fake.ControlKey(int16(kmsg.LeaveGroup), func(request kmsg.Request) (kmsg.Response, error, bool) { return request.ResponseKind(), nil, true })
			if err := w.Do(t.Context(), w.Partitions()[0], func(*tally) error { panic("crash") }); w.result() == nil {
				t.Fatal("the worker ended cleanly, after", err)
			}
		})
	})
}

func checkInheritance(t *testing.T, r *rig, end func(*worker)) {
	r.options.Standbys, r.options.Store.Checkpoints.Every = 1, 100*time.Millisecond
	r.produce(3)
	leaver, a, b := r.start(), r.start(), r.start()
	r.settle(leaver, a, b)
	r.awaitStandbys(leaver, a, b)
	orphans, followers := leaver.Partitions(), map[*worker]map[string]*cairn.Follower{a: maps.Collect(a.Followers()), b: maps.Collect(b.Followers())}
	heirs := map[int32]*worker{}
	for _, w := range []*worker{a, b} {
		for _, partition := range w.Following() {
			heirs[partition] = w
		}
	}
	if _, elsewhere := errors.AsType[*kafka.NotAssignedError](leaver.Read(orphans[0], nil)); !elsewhere {
		t.Error("a worker reads its own partition as a follower")
	}

	end(leaver)
	r.produce(2)
	r.settle(a, b)
	for _, partition := range orphans {
		if !slices.Contains(heirs[partition].Partitions(), partition) {
			t.Errorf("partition %d has not gone to its follower", partition)
		}
	}
	promoted := 0
	for _, w := range []*worker{a, b} {
		for name := range w.Stores() {
			if f := followers[w][name]; f != nil && strings.Contains(fmt.Sprint(f.Health()), "promoted") {
				promoted++
			}
		}
		check(t, w.Health())
	}
	if promoted != len(orphans) {
		t.Errorf("%d followers were promoted, want %d", promoted, len(orphans))
	}
	r.awaitStandbys(a, b)
}

func TestStandbysFollowUnderAnyBalancer(t *testing.T) {
	for name, balancer := range map[string]kgo.Opt{"eager": kgo.Balancers(kgo.RoundRobinBalancer()), "server-side": kgo.ServerSideBalancer()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 2, kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}))
			r.options.Standbys, r.options.Store.Checkpoints.Every = 5, 100*time.Millisecond
			r.options.Client = append(r.options.Client, balancer)
			r.produce(3)
			a, b := r.start(), r.start()
			r.settle(a, b)
			r.awaitStandbys(a, b)
			a.stop()
			r.produce(1)
			r.settle(b)
		})
	}
}

func TestAGroupMayTakeUpStandbysOneWorkerAtATime(t *testing.T) {
	r := newRig(t, 1, 2)
	r.options.Store.Checkpoints.Every = 100 * time.Millisecond
	r.produce(3)
	without := r.start()
	r.settle(without)
	r.options.Standbys = 1
	a := r.start()
	r.settle(without, a)
	without.stop()
	b := r.start()
	r.settle(a, b)
	r.awaitStandbys(a, b)
}
