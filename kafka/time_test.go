package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// timeByValue makes a record's value its event time, and returns the last watermark that the handler heard.
func (r *rig) timeByValue() *atomic.Int64 {
	heard := atomic.NewInt64(0)
	r.options.EventTime = func(record *kgo.Record) (int64, bool) {
		at, err := strconv.ParseInt(string(record.Value), 10, 64)
		return at, err == nil
	}
	r.handler.EventTimers = func(_ context.Context, _ *tally, watermark int64) error {
		if before := heard.Swap(watermark); watermark <= before {
			r.t.Errorf("the watermark went from %d to %d", before, watermark)
		}
		return nil
	}
	return heard
}

func (r *rig) send(topic int, value string) {
	r.t.Helper()
	r.Produce(&kgo.Record{Topic: r.topics[topic], Value: []byte(value)})
	r.want[0][r.topics[topic]]++
}

func TestWatermarkFollowsTheSlowestInputAcrossARestart(t *testing.T) {
	r := newRig(t, 2, 1)
	heard := r.timeByValue()
	r.options.Lateness = 10 * time.Millisecond
	w := r.start()
	step := func(topic int, value string, want int64) {
		t.Helper()
		r.send(topic, value)
		r.settle(w)
		w.do(0, func(s *tally) error {
			if stored, _ := state.Watermark(s.Store()); stored != want || heard.Load() != want {
				t.Errorf("after %s the store has the watermark %d and the handler %d, want %d", value, stored, heard.Load(), want)
			}
			return nil
		})
	}
	step(0, "500", 0)
	step(1, "no time", 0)
	step(1, "100", 89)
	step(1, "50", 89)
	w.stop()
	w = r.start()
	step(1, "900", 489)
}

func TestIdleInputStopsHoldingTheWatermarkBack(t *testing.T) {
	r := newRig(t, 2, 1)
	heard := r.timeByValue()
	r.options.IdleAfter = 50 * time.Millisecond
	r.send(0, "500")
	r.start()
	eventually(t, "the empty topic is idle", func() bool { return heard.Load() == 499 })
	r.send(1, "700")
	eventually(t, "the first topic is idle", func() bool { return heard.Load() == 699 })
}

func TestInputWithUnreadRecordsIsNotIdle(t *testing.T) {
	r := newRig(t, 2, 1)
	fake, heard := r.Fake(), r.timeByValue()
	r.options.IdleAfter = 20 * time.Millisecond
	for i, topic := range r.topics {
		check(t, fake.MoveTopicPartition(topic, 0, int32(i)))
	}
	slow := fake.TopicInfo(r.topics[1]).TopicID
	fetches := r.holdFetches(func(request *kmsg.FetchRequest) bool {
		return slices.ContainsFunc(request.Topics, func(topic kmsg.FetchRequestTopic) bool { return topic.TopicID == slow })
	})
	r.send(0, "500")
	r.send(1, "100")
	asked := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: r.topics[1], Observe: true, Count: -1})
	w := r.start()
	// Twice to open the partition, and then for the other topic's record or for idleness.
	eventually(t, "the slow topic's end has been asked for", func() bool { return asked.Hits() >= 3 })
	<-fetches.reached
	for range 100 {
		w.do(0, func(*tally) error { return nil })
	}
	if got := heard.Load(); got != 0 || r.handled.Load() != 0 {
		t.Fatalf("past an unread record, %d were handled and the watermark rose to %d", r.handled.Load(), got)
	}
	fetches.open()
	eventually(t, "both are idle", func() bool { return heard.Load() == 499 })
}

func TestProcessingTimerFiresOnAnIdlePartitionAfterItMoves(t *testing.T) {
	r := newRig(t, 1, 1)
	var timers *state.Timers[string]
	open := r.handler.Open
	r.handler.Open = func(ctx context.Context, p *kafka.Partition) (_ *tally, err error) {
		if timers, err = state.NewProcessingTimers(p.Store(), "timers", codec.String); err != nil {
			return nil, err
		}
		return open(ctx, p)
	}
	r.handler.ProcessingTimers = func(_ context.Context, s *tally, now int64) error {
		return timers.Advance(now, func(key string, _ int64) error { return s.add(key) })
	}
	w := r.start()
	w.do(0, func(*tally) error { return timers.Set("soon", time.Now().UnixMilli()+20) })
	w.do(0, func(*tally) error { return timers.Set("tomorrow", time.Now().Add(24*time.Hour).UnixMilli()) })
	r.want[0]["soon"] = 1
	r.settle(w)
	w.stop()

	r.options.Store.Clock = func() time.Time { return time.Now().Add(25 * time.Hour) }
	r.want[0]["tomorrow"] = 1
	r.runOnce()
}

func TestClockClosesTheLastWindowOfASilentPartition(t *testing.T) {
	r := newRig(t, 2, 1)
	heard := r.timeByValue()
	r.options.IdleAfter, r.options.FollowClock = 20*time.Millisecond, true
	r.send(0, "500")
	r.start()
	eventually(t, "event time has gone on", func() bool { return heard.Load() > 600 })
}

func TestRecordFromTheFutureIsCountedAndMovesNothing(t *testing.T) {
	r := newRig(t, 1, 1)
	heard := r.timeByValue()
	r.send(0, "500")
	r.send(0, strconv.FormatInt(time.Now().AddDate(1, 0, 0).UnixMilli(), 10))
	r.send(0, "600")
	w := r.start()
	r.settle(w)
	eventually(t, "the watermark follows the honest records", func() bool { return heard.Load() == 599 })
	if got := w.Stats().FutureRecords; got != 1 {
		t.Errorf("%d records were counted", got)
	}
}

func TestBurstOfTimersLetsCheckpointsAndTheEndThrough(t *testing.T) {
	const count = 100
	r := newRig(t, 1, 1)
	output := r.Topic(1)
	r.timeByValue()
	var timers *state.Timers[int]
	open := r.handler.Open
	r.handler.Open = func(ctx context.Context, p *kafka.Partition) (_ *tally, err error) {
		if timers, err = state.NewEventTimers(p.Store(), "timers", codec.Int); err != nil {
			return nil, err
		}
		return open(ctx, p)
	}
	r.onRecord = func(_ context.Context, _ *tally, record *kgo.Record) (err error) {
		for i := 0; i < count && err == nil && record.Offset == 0; i++ {
			err = timers.Set(i, int64(100+i))
		}
		return err
	}
	var fired atomic.Int64
	var w atomic.Pointer[worker]
	var pending *cairn.Pending
	r.handler.EventTimers = func(ctx context.Context, s *tally, watermark int64) error {
		return timers.Advance(watermark, func(i int, _ int64) (err error) {
			switch fired.Inc() {
			case 10:
				pending, err = s.Store().Job().Checkpoint()
			case 40:
				if _, err = pending.Wait(ctx); err == nil {
					w.Load().cancel()
					eventually(t, "the partition is given up", func() bool { return len(w.Load().Partitions()) == 0 })
				}
			}
			return errors.Join(err, s.Emit(&kgo.Record{Topic: output, Value: fmt.Append(nil, i)}))
		})
	}
	w.Store(r.start())
	r.send(0, "1")
	r.send(0, "1000")
	check(t, w.Load().result())
	if got := fired.Load(); got == count {
		t.Error("the worker ended only after the last timer")
	}
	// No record comes, so only the restored state says that they are due.
	next := r.start()
	eventually(t, "the rest have fired", func() bool { return fired.Load() == count })
	next.stop()
	r.wantEchoed(output, count)
}
