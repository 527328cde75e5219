package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/kafka"
)

// runOnce handles all that has been produced, and checkpoints it.
func (r *rig) runOnce() {
	r.t.Helper()
	w := r.start()
	r.settle(w)
	w.stop()
}

func (r *rig) deleteBefore(offset int64) {
	r.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(r.topics[0], 0, offset, -1)
	deleted, err := r.Admin.DeleteRecords(r.t.Context(), offsets)
	check(r.t, errors.Join(err, deleted.Error()))
}

func (r *rig) wantOffsetLost(w *worker, want kafka.OffsetLostError) {
	r.t.Helper()
	want.Topic = r.topics[0]
	if got, ok := errors.AsType[*kafka.OffsetLostError](w.result()); !ok || *got != want {
		r.t.Fatalf("Run = %v (%+v), want %+v", w.result(), got, want)
	}
}

func TestOnlyCheckpointedOffsetsAreCommittedAndTheGroupsAreIgnored(t *testing.T) {
	r := newRig(t, 1, 1)
	w := r.start()
	r.produce(10)
	r.settle(w)
	if got := r.Committed(r.options.Group, r.topics[0]); len(got) > 0 {
		t.Errorf("before any checkpoint the group has %v", got)
	}
	w.mustCheckpoint(0)
	eventually(t, "the offset is committed", func() bool { return r.Committed(r.options.Group, r.topics[0])[0] == 10 })
	w.stop()

	r.produce(10)
	var moved kadm.Offsets
	moved.AddOffset(r.topics[0], 0, 15, -1)
	check(t, r.Admin.CommitAllOffsets(t.Context(), r.options.Group, moved))
	r.runOnce()
}

func TestDeletedOffsetIsAnErrorUnlessTheLossIsAccepted(t *testing.T) {
	r := newRig(t, 1, 1)
	r.produce(10)
	r.runOnce()
	r.produce(10)
	r.deleteBefore(13)
	lost := kafka.OffsetLostError{Offset: 10, Start: 13, End: 20}
	r.wantOffsetLost(r.start(), lost)

	r.options.OnOffsetLost = func(*kafka.OffsetLostError) (int64, error) { return 21, nil }
	r.wantOffsetLost(r.start(), lost)

	r.options.OnOffsetLost = func(lost *kafka.OffsetLostError) (int64, error) { return lost.Start, nil }
	r.want[0][r.topics[0]] -= 3
	r.runOnce()
}

func TestRecordsDeletedBeforeTheFirstRunOrAfterTheirCheckpointAreNoLoss(t *testing.T) {
	r := newRig(t, 1, 1)
	r.produce(10)
	r.deleteBefore(4)
	r.want[0][r.topics[0]] -= 4
	r.runOnce()
	r.deleteBefore(10)
	r.produce(2)
	r.runOnce()
}

// holdFetches keeps the brokers from answering any fetch until the gate opens.
func (r *rig) holdFetches(which func(*kmsg.FetchRequest) bool) *gate {
	fake, fetches := r.Fake(), newGate(r.t)
	fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if which(request.(*kmsg.FetchRequest)) {
			fake.SleepControl(func() { _ = fetches.wait(context.Background()) })
		}
		return nil, nil, false
	})
	return fetches
}

func TestRetentionOvertakingTheReaderIsAnError(t *testing.T) {
	r := newRig(t, 1, 1)
	w := r.start()
	r.produce(10)
	r.settle(w)
	w.mustCheckpoint(0)
	fetches := r.holdFetches(func(*kmsg.FetchRequest) bool { return true })
	<-fetches.reached
	r.produce(10)
	r.deleteBefore(15)
	fetches.open()
	r.wantOffsetLost(w, kafka.OffsetLostError{Offset: 10, Start: 15, End: 20})
}

func TestLogThatWasCutBackAndHasGrownAgainIsAnError(t *testing.T) {
	r := newRig(t, 1, 1)
	fake := r.Fake()
	r.produce(10)
	r.runOnce()
	r.produce(10)
	// This is the answer of a leader that was elected uncleanly with 6 records.
	fake.ControlKey(int16(kmsg.OffsetForLeaderEpoch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
			Topic: r.topics[0], Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 6}},
		}}
		return response, nil, true
	})
	r.wantOffsetLost(r.start(), kafka.OffsetLostError{Offset: 10, End: 6})
}

func TestTheShortLogOfADeposedLeaderIsNoLoss(t *testing.T) {
	r := newRig(t, 1, 1)
	fake := r.Fake()
	r.produce(10)
	r.runOnce()
	asked := 0
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		switch response := request.ResponseKind().(type) {
		case *kmsg.ListOffsetsResponse:
			response.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: r.topics[0], Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: 6}}}}
			return response, nil, asked == 0
		case *kmsg.OffsetForLeaderEpochResponse:
			response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
				Topic: r.topics[0], Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: -1, EndOffset: -1}},
			}}
			asked++
			return response, nil, asked == 1
		}
		return nil, nil, false
	})
	r.produce(1)
	r.runOnce()
}

func TestNewLeaderIsNoLoss(t *testing.T) {
	r := newRig(t, 1, 1)
	fake := r.Fake()
	for range 2 {
		r.produce(10)
		r.runOnce()
		check(t, fake.MoveTopicPartition(r.topics[0], 0, 1-fake.LeaderFor(r.topics[0], 0)))
	}
	r.runOnce()
}

func TestRecreatedTopicIsAnErrorEvenIfItHasTheOffset(t *testing.T) {
	r := newRig(t, 1, 1)
	fake := r.Fake()
	r.produce(10)
	r.runOnce()
	check(t, errors.Join(fake.DeleteTopic(r.topics[0]), fake.CreateTopic(r.topics[0], 1, nil)))
	r.Client = r.NewClient()
	r.produce(12)
	r.wantOffsetLost(r.start(), kafka.OffsetLostError{Offset: 10, End: 12, Recreated: true})
}

func TestTopicRecreatedUnderItsReaderIsAnError(t *testing.T) {
	r := newRig(t, 1, 1)
	fake, w := r.Fake(), r.start()
	r.produce(10)
	r.settle(w)
	w.mustCheckpoint(0)
	check(t, errors.Join(fake.DeleteTopic(r.topics[0]), fake.CreateTopic(r.topics[0], 1, nil)))
	r.Client = r.NewClient()
	r.produce(12)
	if lost, ok := errors.AsType[*kafka.OffsetLostError](w.result()); !ok || !lost.Recreated || r.handled.Load() != 10 {
		t.Fatalf("Run = %v, after %d records", w.result(), r.handled.Load())
	}
}

func TestLeaderThatCannotBeReachedIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]error{
		"timeout": &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded},
		"hang-up": io.EOF, // as from a proxy whose broker is restarting
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 1)
			fake := r.Fake()
			var unreachable atomic.String
			var tries atomic.Int64
			r.options.Client = append(r.options.Client, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
				if address == unreachable.Load() {
					tries.Inc()
					return nil, fault
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}))
			w := r.start()
			r.produce(10)
			r.settle(w)

			// The broker is new, so no client has a connection to it yet.
			fetches := r.holdFetches(func(*kmsg.FetchRequest) bool { return true })
			<-fetches.reached
			node, port, err := fake.AddNode(-1, 0)
			check(t, err)
			unreachable.Store(fmt.Sprintf("127.0.0.1:%d", port))
			check(t, fake.MoveTopicPartition(r.topics[0], 0, node))
			fetches.open()
			eventually(t, "it has been tried several times", func() bool { return tries.Load() >= 4 || len(w.Partitions()) == 0 })
			if len(w.Partitions()) == 0 {
				t.Fatalf("the partition was given up: %v", w.Health())
			}
			unreachable.Store("")
			r.produce(10)
			r.settle(w)
			w.stop()
		})
	}
}

func TestGapsOfACompactedTopicAreNoLoss(t *testing.T) {
	r := newRig(t, 0, 1)
	fake := r.Fake()
	topic := r.NamedTopic(kafkatest.Name(), 1, map[string]*string{"cleanup.policy": new("compact")})
	r.options.Topics = []string{topic}
	produce := func(keys ...string) {
		for _, key := range keys {
			r.Produce(&kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("v")})
		}
	}
	produce("a", "b")
	r.want[0][topic] = 2
	r.runOnce()

	produce("c", "c", "c", "d")
	fake.Compact() // which removes offset 2, where the checkpoint goes on
	r.want[0][topic] = 4
	r.runOnce()
}

func TestAbortedRecordsAndMarkersArePassedOver(t *testing.T) {
	r := newRig(t, 1, 1)
	producer := r.NewClient(kgo.TransactionalID(kafkatest.Name()))
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: r.topics[0]}, &kgo.Record{Topic: r.topics[0]}).FirstErr())
		check(t, producer.EndTransaction(t.Context(), end))
	}
	r.want[0][r.topics[0]] = 2
	r.options.Store.Checkpoints.Every = 20 * time.Millisecond
	w := r.start()
	eventually(t, "the lag is zero", func() bool { return r.Committed(r.options.Group, r.topics[0])[0] == 6 })
	r.settle(w)
	w.stop()
	r.deleteBefore(6)
	r.runOnce()
}

func TestAddedTopicStartsAtItsBeginningAndARemovedOneIsRemembered(t *testing.T) {
	r := newRig(t, 2, 1)
	r.produce(5)
	all := r.want[0]
	r.options.Topics, r.want[0] = r.topics[:1], map[string]int64{r.topics[0]: 5}
	r.runOnce()
	r.want[0] = all
	for _, topics := range [][]string{r.topics, r.topics[:1], r.topics} {
		r.options.Topics = topics
		r.runOnce()
	}
	r.produce(1)
	r.runOnce()
	if got := r.handled.Load(); got != 12 {
		t.Errorf("%d records were handled, want 12", got)
	}
}

func TestUnequalPartitionCountsAreRefused(t *testing.T) {
	r := newRig(t, 1, 2)
	r.options.Topics = append(r.topics, r.Topic(3))
	if err := r.start().result(); !errors.Is(err, kafka.ErrPartitionCount) {
		t.Fatalf("Run = %v", err)
	}
}

func TestChangedPartitionCountIsRefusedWhileRunningAndAfterwards(t *testing.T) {
	r := newRig(t, 1, 2)
	r.options.Client = append(r.options.Client, kgo.MetadataMaxAge(100*time.Millisecond))
	w := r.start()
	r.settle(w)
	_, err := r.Admin.CreatePartitions(t.Context(), 1, r.topics[0])
	check(t, err)
	if err := w.result(); !errors.Is(err, kafka.ErrPartitionCount) {
		t.Fatalf("Run = %v", err)
	}
	if err := r.start().result(); !errors.Is(err, kafka.ErrPartitionCount) {
		t.Fatalf("the next Run = %v", err)
	}
	if got := r.opened.Load(); got != 2 {
		t.Errorf("%d handlers were opened, want none for the new partition", got)
	}
}

type fetchCounter struct{ atomic.Int64 }

func (c *fetchCounter) OnFetchRecordBuffered(*kgo.Record) { c.Inc() }

func TestSlowHandlerBoundsWhatIsFetched(t *testing.T) {
	const perFetch, size = 4, 1 << 10
	r := newRig(t, 1, 1)
	var fetched fetchCounter
	r.options.Client = append(r.options.Client, kgo.WithHooks(&fetched), kgo.FetchMaxPartitionBytes(perFetch*size))
	random := rand.NewChaCha8([32]byte{})
	for range 60 {
		value := make([]byte, size)
		_, _ = random.Read(value)
		r.Produce(&kgo.Record{Topic: r.topics[0], Value: value})
	}
	r.want[0][r.topics[0]] = 60
	r.onRecord = func(_ context.Context, _ *tally, record *kgo.Record) error {
		time.Sleep(5 * time.Millisecond) // the slowness that lets the reader get ahead
		if ahead := fetched.Load() - record.Offset; ahead > 3*perFetch {
			t.Errorf("at offset %d, %d records are in memory", record.Offset, ahead)
		}
		return nil
	}
	r.runOnce()
	if got := fetched.Load(); got != 60 {
		t.Errorf("%d records were fetched, want each once", got)
	}
}
