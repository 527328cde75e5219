package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/state"
)

// testdata/v1 is the location of a group that the first release ran, and that was killed after a checkpoint. Each of
// its two partitions had handled the first five records of both topics below, with this handler but without Emit.
func TestGroupOfTheFirstReleaseResumesWhole(t *testing.T) {
	// Brokers without topic IDs, since these topics cannot have the stored ones.
	r := newRig(t, 0, 2, kfake.SeedTopics(2, "orders", "payments", "out"), kfake.MaxVersions(kversion.V2_7_0()))
	r.useDirectory()
	check(t, os.CopyFS(r.options.Store.Location, os.DirFS("testdata/v1")))
	r.options.Topics, r.options.EventTime, r.options.Store.Delegate, r.options.Store.WorkDir = []string{"orders", "payments"}, byTimestamp, nil, t.TempDir()
	var committed kadm.Offsets
	for partition := range int32(2) {
		for _, topic := range r.options.Topics {
			committed.AddOffset(topic, partition, 5, -1)
			records := map[string]int64{"orders": 8, "payments": 5}[topic]
			for i := range records {
				r.Produce(&kgo.Record{Topic: topic, Partition: partition, Key: fmt.Append(nil, topic, i), Timestamp: time.Unix(10*i, 0)})
			}
			r.want[partition][topic] = records
		}
	}
	check(t, r.Admin.CommitAllOffsets(t.Context(), r.options.Group, committed))

	var timers [2]*state.Timers[string]
	open := r.handler.Open
	r.handler.Open = func(ctx context.Context, p *kafka.Partition) (*tally, error) {
		s, err := open(ctx, p)
		if watermark, _ := state.Watermark(p.Store()); watermark != 39_999 {
			t.Errorf("the watermark is %d", watermark)
		}
		var timersErr error
		timers[p.Number()], timersErr = state.NewEventTimers(p.Store(), "timers", codec.String)
		return s, errors.Join(err, timersErr)
	}
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
		return timers[s.Number()].Set(string(record.Key), record.Timestamp.Add(15*time.Second).UnixMilli())
	}
	r.handler.EventTimers = func(_ context.Context, s *tally, watermark int64) error {
		return timers[s.Number()].Advance(watermark, func(key string, _ int64) error {
			return s.Emit(&kgo.Record{Topic: "out", Value: fmt.Append(nil, s.Number(), key)})
		})
	}
	w := r.start()
	r.settle(w)
	w.stop()
	if got := r.values("out"); len(got) > 0 || r.handled.Load() != 6 {
		t.Fatalf("%d records were handled, and %q fired although payments are still at 40 s", r.handled.Load(), got)
	}
	for partition := range int32(2) {
		r.Produce(&kgo.Record{Topic: "payments", Partition: partition, Key: []byte("last"), Timestamp: time.Unix(50, 0)})
		r.want[partition]["payments"]++
	}
	r.runOnce()
	if got := slices.Sorted(slices.Values(r.values("out"))); !slices.Equal(got, []string{"0orders3", "0payments3", "1orders3", "1payments3"}) {
		t.Errorf("the timers that fired are %q", got)
	}
}
