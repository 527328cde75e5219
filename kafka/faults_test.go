package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/kafka"
	"github.com/cairn-state/cairn/storage"
)

func TestEmptyLocationOfAGroupWithProgressIsRefusedUntilItIsMeant(t *testing.T) {
	r := newRig(t, 1, 2)
	r.produce(10)
	r.runOnce()
	refused := func() {
		t.Helper()
		if err := r.start().result(); !errors.Is(err, cairn.ErrNoState) || !strings.Contains(err.Error(), "Start.Empty") {
			t.Fatalf("Run = %v", err)
		}
	}
	// One partition's state is gone. The first try must not make the second pass.
	entries, err := r.storage.List(t.Context(), "partition-1/")
	check(t, err)
	for _, entry := range entries {
		check(t, r.storage.Delete(t.Context(), entry.Name))
	}
	refused()
	refused()

	r.options.Store.Storage = storage.NewMemory()
	refused()
	if left, _ := r.options.Store.Storage.List(t.Context(), ""); len(left) > 0 {
		t.Errorf("the wrong location was written to: %v", left)
	}
	r.options.Store.Start.Empty = true
	r.runOnce()
	r.runOnce() // which resumes, although Start is still set
	if got := r.handled.Load(); got != 40 {
		t.Errorf("%d records were handled, want each twice", got)
	}
}

func TestPanicNamesItsRecordWhichCanBePassedOverWithoutATrace(t *testing.T) {
	r := newRig(t, 1, 1)
	output := r.echo()
	echo := r.onRecord
	r.options.EventTime = func(record *kgo.Record) (int64, bool) {
		if record.Offset == 8 {
			panic("no time")
		}
		return record.Offset, true
	}
	r.onRecord = func(ctx context.Context, s *tally, record *kgo.Record) error {
		offset, err := record.Offset, echo(ctx, s, record)
		switch offset {
		case 3:
			_ = record.Key[0]
		case 5:
			return errors.New("bad record")
		}
		return err
	}
	r.produce(10)
	err := r.start().result()
	if failed, ok := errors.AsType[*kafka.RecordError](err); !ok || failed.Topic != r.topics[0] || failed.Offset != 3 ||
		!strings.Contains(err.Error(), "index out of range") || !strings.Contains(err.Error(), "faults_test.go") {
		t.Fatalf("Run = %v", err)
	}

	r.options.PassOver = func(error) bool { return true }
	r.want[0][r.topics[0]] -= 3
	r.handled.Store(0)
	w := r.start()
	eventually(t, "three are passed over", func() bool { return w.Stats().PassedOver == 3 })
	r.settle(w)
	w.stop()
	r.wantEchoed(output, 10, 3, 5, 8)
	if got := r.handled.Load(); got > 2*10 {
		t.Errorf("%d records were handled, although each bad one need bring back only those since the last", got)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// emitOneWhale makes the result of offset 41 too large for a topic that is smaller than a client's batch.
func (r *rig) emitOneWhale(onError func(error) error) (output string) {
	output = r.NamedTopic(kafkatest.Name(), 1, map[string]*string{"max.message.bytes": new("4000")})
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
		key := noise(200 + int(record.Offset))
		if record.Offset == 41 {
			key = append([]byte("whale"), noise(5000)...)
		}
		return onError(s.Emit(&kgo.Record{Topic: output, Key: key, Value: record.Value}))
	}
	r.produce(60)
	return output
}

func (r *rig) wantResultError(err error, offset int64, cause error) {
	r.t.Helper()
	if failed, ok := errors.AsType[*kafka.ResultError](err); !ok || failed.Topic != r.topics[0] || failed.Offset != offset || !errors.Is(err, cause) {
		r.t.Fatalf("Run = %v", err)
	}
}

func TestHandlerHearsOfAResultTooLargeForItsTopicAndCanGoOn(t *testing.T) {
	t.Parallel()
	for _, atLeastOnce := range []bool{false, true} {
		t.Run(fmt.Sprint("AtLeastOnce=", atLeastOnce), func(t *testing.T) {
			r := newRig(t, 1, 1)
			r.options.AtLeastOnce = atLeastOnce
			r.emitOneWhale(func(err error) error { return err })
			r.wantResultError(r.start().result(), 41, kerr.MessageTooLarge)

			output := r.emitOneWhale(func(error) error { return nil })
			r.runOnce()
			r.wantEchoed(output, 120, 41)
		})
	}
}

func TestResultThatKafkaRefusesLaterIsNamedAndCanBePassedOver(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[*kerr.Error]func(*rig) string{
		kerr.MessageTooLarge: func(r *rig) string {
			r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
			return r.emitOneWhale(func(err error) error { return err })
		},
		// As for a record without a key in a compacted topic.
		kerr.InvalidRecord: func(r *rig) string {
			output := r.echo()
			r.produce(60)
			r.options.Client = append(r.options.Client, kgo.ProducerBatchCompression(kgo.NoCompression()))
			r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: -1, When: func(request kmsg.Request) bool {
				return strings.Contains(string(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records), "\x01\x0441\x00")
			}})
			return output
		},
		// As for a time before 1970, where the topic has another codec.
		kerr.UnknownServerError: func(r *rig) string {
			output := r.Topic(1)
			r.options.Client = append(r.options.Client, kgo.ProducerBatchCompression(kgo.NoCompression()))
			r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
				return s.Emit(&kgo.Record{Topic: output, Value: record.Value, Timestamp: time.UnixMilli(map[bool]int64{false: 5, true: -5}[record.Offset == 41])})
			}
			r.produce(60)
			r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownServerError, Count: -1, When: func(request kmsg.Request) bool {
				return strings.Contains(string(request.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records), "\x01\x0441\x00")
			}})
			return output
		},
		kerr.InvalidTopicException: func(r *rig) string {
			output := r.Topic(1)
			r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
				return s.Emit(&kgo.Record{Topic: map[bool]string{false: output, true: strings.Repeat("x", 250)}[record.Offset == 41], Value: record.Value})
			}
			r.produce(60)
			return output
		},
		kerr.UnknownTopicOrPartition: func(r *rig) string {
			output := r.Topic(1)
			r.options.Client = append(r.options.Client, kgo.UnknownTopicRetries(0))
			r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
				return s.Emit(&kgo.Record{Topic: map[bool]string{false: output, true: "mistyped"}[record.Offset == 41], Value: record.Value})
			}
			r.produce(60)
			return output
		},
	} {
		t.Run(cause.Message, func(t *testing.T) {
			r := newRig(t, 1, 1)
			r.options.OutputEvery = 20 * time.Millisecond
			output := spoil(r)
			r.wantResultError(r.start().result(), 41, cause)
			r.options.PassOver = func(err error) bool { return errors.Is(err, cause) }
			r.runOnce()
			r.wantEchoed(output, 60, 41)
		})
	}
}

func TestATopicThatIsUnknownForAMomentLosesNothing(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.Client = append(r.options.Client, kgo.MetadataMinAge(20*time.Millisecond))
	r.options.PassOver = func(error) bool { return true }
	output := r.echo()
	r.produce(10)
	r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: output, Err: kerr.UnknownTopicOrPartition, Count: 8})
	r.runOnce()
	r.wantEchoed(output, 10)
}

func TestAWorkerWaitsForTopicsThatHaveJustBeenCreated(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.RekeyTo = r.Topic(1)
	r.produce(10)
	for _, topic := range []string{r.topics[0], r.options.RekeyTo} {
		r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Err: kerr.UnknownTopicOrPartition, Count: 3})
	}
	r.runOnce()
}

func TestUnknownServerErrorsAreRiddenOutAndShowInHealth(t *testing.T) {
	r := newRig(t, 2, 1)
	fake := r.Fake()
	r.produce(3)
	for _, key := range []kmsg.Key{kmsg.ListOffsets, kmsg.DescribeGroups, kmsg.OffsetForLeaderEpoch} {
		fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.UnknownServerError})
	}
	failing := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.UnknownServerError, Count: -1})
	w := r.start()
	eventually(t, "the fetches show", func() bool {
		err := w.Health()
		return errors.Is(err, kerr.UnknownServerError) && strings.Contains(err.Error(), "read topic")
	})
	failing.Remove()
	r.settle(w)
	eventually(t, "all is well", func() bool { return w.Health() == nil })
	w.stop()
	if r.opened.Load() != 1 {
		t.Errorf("the partition was opened %d times", r.opened.Load())
	}
}

// kfake has no groups of mixed protocols. Kafka 4.0 calls a converted group dead, and with version 6 of the request not found.
func TestClassicWorkerInAConvertedGroupIsAMember(t *testing.T) {
	t.Parallel()
	for name, code := range map[string]int16{"dead": 0, "not found": kerr.GroupIDNotFound.Code} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 1)
			fake := r.Fake()
			var member atomic.String
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.SyncGroup}, Observe: true, Count: -1, When: func(request kmsg.Request) bool {
				member.Store(request.(*kmsg.SyncGroupRequest).MemberID)
				return true
			}})
			fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
				fake.KeepControl()
				switch response := request.ResponseKind().(type) {
				case *kmsg.DescribeGroupsResponse:
					response.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: r.options.Group, State: "Dead", ErrorCode: code}}
					return response, nil, true
				case *kmsg.ConsumerGroupDescribeResponse:
					response.Groups = []kmsg.ConsumerGroupDescribeResponseGroup{{
						Group: r.options.Group, State: "Stable", Members: []kmsg.ConsumerGroupDescribeResponseGroupMember{{MemberID: member.Load()}},
					}}
					return response, nil, true
				}
				return nil, nil, false
			})
			r.produce(1)
			r.runOnce()
		})
	}
}
