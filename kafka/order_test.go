package kafka_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/kafka"
)

func byTimestamp(record *kgo.Record) (int64, bool) { return record.Timestamp.UnixMilli(), true }

func TestBacklogIsHandledInOrderOfTimeWithBoundedBuffers(t *testing.T) {
	t.Parallel()
	for name, eventTime := range map[string]func(*kgo.Record) (int64, bool){"event time": byTimestamp, "timestamps": nil} {
		t.Run(name, func(t *testing.T) {
			const records, perFetch, size = 150, 4, 1 << 10
			r := newRig(t, 3, 1)
			var fetched fetchCounter
			r.options.EventTime = eventTime
			r.options.Client = append(r.options.Client, kgo.WithHooks(&fetched), kgo.FetchMaxPartitionBytes(perFetch*size))
			// Long runs in one topic, as when a table is loaded before its stream begins.
			random, topic := rand.New(rand.NewPCG(1, 2)), r.topics[2]
			for i := range records {
				if i > 50 && random.IntN(8) == 0 {
					topic = r.topics[random.IntN(3)]
				}
				r.Produce(&kgo.Record{Topic: topic, Value: noise(size), Timestamp: time.UnixMilli(int64(i + 1))})
				r.want[0][topic]++
			}
			r.onRecord = func(_ context.Context, _ *tally, record *kgo.Record) error {
				if at, ahead := record.Timestamp.UnixMilli(), fetched.Load()-r.handled.Load(); at != r.handled.Load() || ahead > 3*3*perFetch {
					t.Errorf("record %d has the time %d, and %d more are in memory", r.handled.Load(), at, ahead)
				}
				return nil
			}
			r.runOnce()
		})
	}
}

// Compaction leaves the last batch of a partition without its records, and the client passes over it in silence.
func TestTopicThatEndsInAGapHoldsUpNoOther(t *testing.T) {
	r := newRig(t, 2, 1)
	// As by default, the client's own fetch keeps the connection for longer than the reader's patience.
	r.options.Client = append(r.options.Client, kgo.FetchMaxWait(5*time.Second))
	fake := r.Fake()
	r.send(0, "a")
	r.Produce(&kgo.Record{Topic: r.topics[1]})
	emptied := kmsg.RecordBatch{Length: 49, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	batch := emptied.AppendTo(nil)
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	var fetches atomic.Int64
	compacted := fake.TopicInfo(r.topics[1]).TopicID
	fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		asked := request.(*kmsg.FetchRequest).Topics
		if len(asked) != 1 || asked[0].TopicID != compacted || asked[0].Partitions[0].FetchOffset != 0 {
			return nil, nil, false
		}
		if fetches.Inc() > 2 {
			t.Error("the reader did not wait for the answer to its look at the gap")
		}
		answer := kmsg.NewFetchResponseTopicPartition()
		answer.HighWatermark, answer.LastStableOffset, answer.RecordBatches = 1, 1, batch
		response := request.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = []kmsg.FetchResponseTopic{{TopicID: compacted, Partitions: []kmsg.FetchResponseTopicPartition{answer}}}
		return response, nil, true
	})
	r.runOnce()
}

func TestRekeyedRecordsOfASlowPartitionAreNotLate(t *testing.T) {
	r := newRig(t, 1, 2)
	rekeyed, slow := r.Topic(3), newGate(t)
	r.options.RekeyTo, r.options.EventTime, r.options.OutputEvery = rekeyed, byTimestamp, 5*time.Millisecond
	r.onRecord = func(ctx context.Context, s *tally, record *kgo.Record) error {
		if record.Partition == 1 && record.Offset == 0 {
			if err := slow.wait(ctx); err != nil {
				return err
			}
		}
		return s.Rekey(fmt.Append(nil, record.Offset%2), record)
	}
	for i := range int64(40) {
		r.Produce(&kgo.Record{Topic: r.topics[0], Partition: int32(i % 2), Timestamp: time.UnixMilli(1000 + i)})
	}
	r.start()

	var handled atomic.Int64
	var watermarks [3]atomic.Int64
	options := r.options
	options.Group, options.Topics, options.RekeyTo, options.Store.Storage, options.Store.Location = kafkatest.Name(), []string{rekeyed}, "", nil, t.TempDir()
	second := &rig{Cluster: r.Cluster, t: t, options: options, handler: kafka.Handler[*tally]{
		Open: func(_ context.Context, p *kafka.Partition) (*tally, error) { return &tally{Partition: p}, nil },
		Record: func(_ context.Context, s *tally, record *kgo.Record) error {
			if at, watermark := record.Timestamp.UnixMilli(), watermarks[s.Number()].Load(); at <= watermark || len(record.Key) != 1 {
				t.Errorf("the record %q of time %d comes at the watermark %d", record.Key, at, watermark)
			}
			handled.Inc()
			return nil
		},
		EventTimers: func(_ context.Context, s *tally, watermark int64) error {
			watermarks[s.Number()].Store(watermark)
			return nil
		},
	}}
	w := second.start()
	eventually(t, "the quick partition's records have arrived", func() bool { return handled.Load() == 20 })
	w.stop() // what it knows of the senders must be in its checkpoint
	second.start()
	slow.open()
	// At least one of the three partitions gets no record.
	eventually(t, "every partition has the lower of the two watermarks", func() bool {
		return handled.Load() == 40 && watermarks[0].Load() == 1037 && watermarks[1].Load() == 1037 && watermarks[2].Load() == 1037
	})
}

func TestIdleSenderHoldsNoRekeyedRecordBack(t *testing.T) {
	r := newRig(t, 1, 2)
	r.options.RekeyTo, r.options.EventTime, r.options.OutputEvery = r.Topic(1), byTimestamp, 5*time.Millisecond
	r.options.IdleAfter = 50 * time.Millisecond
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error { return s.Rekey([]byte("k"), record) }
	r.Produce(&kgo.Record{Topic: r.topics[0], Timestamp: time.UnixMilli(500)})
	r.start()

	second := &rig{Cluster: r.Cluster, t: t, options: r.options, handler: r.handler}
	heard := second.timeByValue()
	second.handler.Record = func(context.Context, *tally, *kgo.Record) error { return nil }
	second.options.Group, second.options.Topics, second.options.RekeyTo = kafkatest.Name(), []string{r.options.RekeyTo}, ""
	second.useDirectory()
	second.start()
	eventually(t, "the watermark is the busy partition's", func() bool { return heard.Load() == 499 })
}

func TestSenderThatFollowsTheClockTakesFewCheckpoints(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.RekeyTo, r.options.EventTime, r.options.OutputEvery = r.Topic(1), byTimestamp, 5*time.Millisecond
	r.options.IdleAfter, r.options.FollowClock = 10*time.Millisecond, true
	r.Produce(&kgo.Record{Topic: r.topics[0], Timestamp: time.UnixMilli(500)})
	w := r.start()

	second := &rig{Cluster: r.Cluster, t: t, options: r.options, handler: r.handler}
	heard := second.timeByValue()
	second.options.Group, second.options.Topics, second.options.RekeyTo = kafkatest.Name(), []string{r.options.RekeyTo}, ""
	second.options.FollowClock = false
	second.useDirectory()
	second.start()
	eventually(t, "the reader has followed the sender's clock", func() bool { return heard.Load() > 1500 })
	w.do(0, func(s *tally) error {
		if cuts := s.Store().NextCut() - 1; cuts > 20 {
			t.Errorf("%d checkpoints came of about a hundred moves of the clock", cuts)
		}
		return nil
	})
}
