package kafka_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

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
	r.start()
	eventually(t, "the quick topic is read", func() bool { return r.handled.Load() == 1 })

	asked := atomic.NewInt64(0)
	fake.ControlKey(int16(kmsg.ListOffsets), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		asked.Inc()
		return nil, nil, false
	})
	eventually(t, "idleness has been checked several times", func() bool { return asked.Load() >= 8 })
	if got := heard.Load(); got != 0 {
		t.Fatalf("the watermark rose to %d past an unread record", got)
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
