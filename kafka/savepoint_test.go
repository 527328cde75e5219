package kafka_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/storage"
)

// startOver points the rig at a new location and group, which begin from a savepoint.
func (r *rig) startOver(savepoint storage.Storage) {
	r.options.Group, r.options.Store.Storage, r.options.Store.Start.Savepoint = kafkatest.Name(), storage.NewMemory(), savepoint
	r.handled.Store(0)
}

func TestWorkersShareASavepointThatANewGroupStartsFrom(t *testing.T) {
	r := newRig(t, 2, 4)
	first, second := r.start(), r.start()
	r.produce(10)
	r.settle(first, second)

	savepoint := storage.NewMemory()
	saved, err := first.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{})
	check(t, err)
	if !slices.Equal(saved, first.Partitions()) {
		t.Errorf("saved %v of %v", saved, first.Partitions())
	}
	r.startOver(savepoint)
	if err := r.start().result(); !errors.Is(err, cairn.ErrNoState) {
		t.Fatalf("starting from half a savepoint: %v", err)
	}
	_, err = second.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{Canonical: true})
	check(t, err)
	if saved, err := second.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{}); len(saved) > 0 || !errors.Is(err, storage.ErrExists) {
		t.Errorf("saving twice to one place gave %v, %v", saved, err)
	}
	r.produce(3)
	r.settle(first, second)

	r.startOver(savepoint)
	r.runOnce()
	r.runOnce() // which resumes, although Start is still set
	if got := r.handled.Load(); got != 2*4*3 {
		t.Errorf("%d records were handled, want only those after the savepoint", got)
	}

	r.startOver(savepoint)
	r.options.Topics = []string{r.Topic(2)}
	if err := r.start().result(); !errors.Is(err, kafka.ErrPartitionCount) {
		t.Errorf("starting with fewer partitions: %v", err)
	}
}

func TestStoppedWorkersHandleNothingMore(t *testing.T) {
	r := newRig(t, 1, 2)
	first, second := r.start(), r.start()
	r.produce(10)
	r.settle(first, second)
	savepoint := storage.NewMemory()
	for _, w := range []*worker{first, second} {
		_, err := w.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{Stop: true})
		check(t, err)
		if err := w.Do(t.Context(), w.Partitions()[0], func(*tally) error { return nil }); !errors.Is(err, cairn.ErrStopped) {
			t.Errorf("Do after the stop: %v", err)
		}
	}
	r.produce(3)
	first.stop()
	eventually(t, "the second worker is assigned everything", func() bool {
		groups, err := r.Admin.DescribeGroups(t.Context(), r.options.Group)
		return err == nil && len(groups[r.options.Group].Members) == 1 && len(groups.AssignedPartitions()[r.topics[0]]) == 2
	})
	second.stop()
	if got := r.handled.Load(); got != 20 {
		t.Errorf("%d records were handled, want none after the stop", got)
	}
	r.runOnce()
	if got := r.handled.Load(); got != 26 {
		t.Errorf("%d records were handled, want a plain start to go on from the stop", got)
	}
}

func TestPartitionGoesOnAfterAStopThatFailed(t *testing.T) {
	r := newRig(t, 1, 1)
	w := r.start()
	r.produce(10)
	r.settle(w)
	destination := faultstore.New(storage.NewMemory())
	destination.Fail(faultstore.Create, "")
	if saved, err := w.Savepoint(t.Context(), destination, cairn.SavepointOptions{Stop: true}); err == nil || len(saved) > 0 {
		t.Fatalf("Savepoint = %v, %v", saved, err)
	}
	r.produce(3)
	r.settle(w)
	w.stop()
}

func TestStopThatFailedForOnePartitionCanBeFinished(t *testing.T) {
	r := newRig(t, 1, 2)
	w := r.start()
	r.produce(10)
	r.settle(w)
	destination, stop := faultstore.New(storage.NewMemory()), cairn.SavepointOptions{Stop: true}
	destination.Fail(faultstore.List, "partition-1/")
	if saved, err := w.Savepoint(t.Context(), destination, stop); err == nil || !slices.Equal(saved, []int32{0}) {
		t.Fatalf("Savepoint = %v, %v", saved, err)
	}
	destination.SetHook(nil)
	if saved, err := w.Savepoint(t.Context(), destination, stop); err != nil || !slices.Equal(saved, []int32{1}) {
		t.Fatalf("the second Savepoint = %v, %v", saved, err)
	}
	w.stop()
	r.startOver(destination)
	r.runOnce()
	if got := r.handled.Load(); got != 0 {
		t.Errorf("%d records were handled again", got)
	}
}

func TestStopTakesInAPartitionThatArrivesMeanwhile(t *testing.T) {
	r := newRig(t, 1, 2)
	staying, leaving := r.start(), r.start()
	r.produce(10)
	r.settle(staying, leaving)
	destination, upload := faultstore.New(storage.NewMemory()), newGate(t)
	destination.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if err := upload.wait(ctx); err != nil {
			return err
		}
		return call.Do()
	})
	var stopping sync.WaitGroup
	defer stopping.Wait()
	defer upload.open()
	stopping.Go(func() {
		if saved, err := staying.Savepoint(t.Context(), destination, cairn.SavepointOptions{Stop: true}); err != nil || !slices.Equal(saved, []int32{0, 1}) {
			t.Errorf("Savepoint = %v, %v", saved, err)
		}
	})
	<-upload.reached
	leaving.stop()
	eventually(t, "the partition has moved", func() bool { return len(staying.Partitions()) == 2 })
}
