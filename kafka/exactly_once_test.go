package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/kafkatest"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// crash ends a worker without a last checkpoint of partition 0.
func (w *worker) crash() {
	w.t.Helper()
	_ = w.Do(w.t.Context(), 0, func(*tally) error { panic("crash") })
	if err := w.result(); err == nil {
		w.t.Fatal("the worker ended cleanly")
	}
}

func (r *rig) awaitOutput(output string, n int) {
	r.t.Helper()
	eventually(r.t, "the output is published", func() bool { return len(r.values(output)) >= n })
}

// crashAfterPublishing leaves a checkpoint that holds ten results, which are in Kafka too.
func (r *rig) crashAfterPublishing() (output string) {
	r.t.Helper()
	output = r.echo()
	r.produce(10)
	w := r.start()
	r.settle(w)
	w.mustCheckpoint(0)
	r.awaitOutput(output, 10)
	w.crash()
	return output
}

func (r *rig) deleteMarkers() {
	r.t.Helper()
	deleted, err := r.Admin.DeleteGroup(r.t.Context(), r.options.Group+".cairn-output")
	check(r.t, errors.Join(err, deleted.Err))
}

func TestOutputIsPublishedOnceWhereverTheWorkerDies(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"Kafka3": kversion.V3_6_0(), "Kafka4": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1, 1, kfake.MaxVersions(versions))
			fake, output := r.Fake(), r.crashAfterPublishing()

			// Before its checkpoint.
			r.produce(10)
			w := r.start()
			r.settle(w)
			w.crash()
			r.wantEchoed(output, 10)

			// With its transaction open.
			w = r.start()
			r.settle(w)
			stuck := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
			w.mustCheckpoint(0)
			eventually(t, "the transaction is to end", func() bool { return stuck.Hits() > 0 })
			w.crash()
			stuck.Remove()
			r.wantEchoed(output, 10)

			// Kafka answers so while it aborts the open transaction, and kfake does not.
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ConcurrentTransactions, Count: 2})
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit}, Err: kerr.ConcurrentTransactions, Count: 2})
			fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Group: r.options.Group + ".cairn-output", Err: kerr.UnstableOffsetCommit, Count: 2})
			r.runOnce()
			r.wantEchoed(output, 20)
		})
	}
}

func TestFailedOrFencedTransactionIsMadeAgain(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.OutputEvery = time.Millisecond
	fake, output, w := r.Fake(), r.echo(), r.start()
	for i, fault := range []kfake.Fault{
		{Keys: []kmsg.Key{kmsg.InitProducerID}, TxnID: r.options.Group + ".cairn-output-0", Err: kerr.UnknownServerError},
		{Keys: []kmsg.Key{kmsg.Produce}, Topic: output, Err: kerr.InvalidProducerEpoch},
		{Keys: []kmsg.Key{kmsg.Produce}, Topic: output, Err: kerr.TransactionAbortable},
		{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.InvalidProducerEpoch},
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced},
		{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.InvalidProducerIDMapping},
	} {
		injected := fake.Fault(fault)
		r.produce(2)
		r.awaitOutput(output, 2*(i+1))
		if injected.Hits() == 0 {
			t.Errorf("no request met %v", fault.Err)
		}
	}
	w.stop()
	r.wantEchoed(output, 12)
	if r.opened.Load() != 1 {
		t.Errorf("the partition was opened %d times", r.opened.Load())
	}
}

func TestUnusableCoordinatorShowsInHealthAndIsWaitedFor(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.OutputEvery = time.Millisecond
	output := r.echo()
	r.produce(3)
	failing := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.UnknownServerError, Count: -1})
	w := r.start()
	eventually(t, "the failure shows", func() bool { return errors.Is(w.Health(), kerr.UnknownServerError) })
	failing.Remove()
	r.awaitOutput(output, 3)
	check(t, w.Health())
}

func TestOutputBringsItsOwnCheckpointAndAnIdlePartitionNone(t *testing.T) {
	r := newRig(t, 1, 1)
	r.options.OutputEvery = 0
	output, w := r.echo(), r.start()
	for i := range 2 {
		r.produce(1)
		r.awaitOutput(output, i+1)
	}
	w.do(0, func(*tally) error { r.onRecord = nil; return nil })
	r.produce(1)
	r.settle(w)
	w.do(0, func(s *tally) error {
		if cuts := s.Store().NextCut() - 1; cuts != 2 {
			t.Errorf("there were %d cuts for two results", cuts)
		}
		return nil
	})
}

func TestHandlerThatNeverEmitsNeedsNoTransactions(t *testing.T) {
	r := newRig(t, 1, 1)
	r.produce(3)
	asked := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.TransactionalIDAuthorizationFailed, Count: -1})
	r.runOnce()
	r.runOnce()
	if asked.Hits() > 0 {
		t.Error("a producer was set up")
	}
}

// The rights are those that the page and the upgrade steps list.
func TestListedRightsSufficeAndAMissingOneKeepsOutputOutOfCheckpoints(t *testing.T) {
	const group = "rights"
	allow := func(resource kmsg.ACLResourceType, name string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: operation, Allow: true}
	}
	before := []kfake.ACL{
		allow(kmsg.ACLResourceTypeTopic, "in", kmsg.ACLOperationRead), allow(kmsg.ACLResourceTypeTopic, "out", kmsg.ACLOperationWrite),
		{Resource: kmsg.ACLResourceTypeGroup, Name: group, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationRead, Allow: true},
	}
	after := append([]kfake.ACL{
		allow(kmsg.ACLResourceTypeGroup, group+".cairn-output", kmsg.ACLOperationRead),
		allow(kmsg.ACLResourceTypeTransactionalId, group+".cairn-output-", kmsg.ACLOperationWrite),
	}, before...)
	r := newRig(t, 0, 1, kfake.SeedTopics(1, "in", "out"), kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "test"),
		kfake.User("PLAIN", "before", "test", before...), kfake.User("PLAIN", "after", "test", after...))
	as := func(user string) kgo.Opt { return kgo.SASL(plain.Auth{User: user, Pass: "test"}.AsMechanism()) }
	r.SignIn(as("admin"))
	r.topics, r.options.Topics, r.options.Group, r.options.OutputEvery = []string{"in"}, []string{"in"}, group, time.Millisecond
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
		return s.Emit(&kgo.Record{Topic: "out", Value: record.Value})
	}
	r.produce(5)
	common := slices.Clip(r.options.Client)
	r.options.Client = append(common, as("before"))
	if err := r.start().result(); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Fatalf("Run = %v", err)
	}
	r.options.AtLeastOnce = true
	r.runOnce()
	r.produce(5)
	r.options.AtLeastOnce, r.options.Client = false, append(common, as("after"))
	r.runOnce()
	r.wantEchoed("out", 10)
}

func TestLostMarkerIsNotTakenForUnpublished(t *testing.T) {
	t.Parallel()
	for _, send := range []bool{false, true} {
		t.Run(fmt.Sprint("send=", send), func(t *testing.T) {
			r := newRig(t, 1, 1)
			output := r.crashAfterPublishing()
			r.deleteMarkers()
			if err := r.start().result(); !errors.Is(err, sink.ErrUnknownOutcome) {
				t.Fatalf("Run = %v", err)
			}
			r.wantEchoed(output, 10)

			var doubted atomic.Int64
			r.options.OnUnconfirmed = func(records []*kgo.Record) (bool, error) {
				doubted.Add(int64(len(records)))
				return send, nil
			}
			r.produce(1)
			r.runOnce()
			if got, want := len(r.values(output)), map[bool]int{false: 11, true: 21}[send]; got != want || doubted.Load() != 10 {
				t.Errorf("%d records were in doubt, and the output has %d, want %d", doubted.Load(), got, want)
			}
		})
	}
}

func TestCleanEndAndSavepointsNeedNoMarker(t *testing.T) {
	r := newRig(t, 1, 1)
	output := r.echo()
	r.produce(10)
	r.runOnce()
	r.deleteMarkers()
	r.produce(10)
	w, savepoint := r.start(), storage.NewMemory()
	r.settle(w)
	_, err := w.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{})
	check(t, err)
	w.crash()
	r.deleteMarkers()

	r.startOver(savepoint)
	r.produce(10)
	r.runOnce()
	r.wantEchoed(output, 30)
}

func TestRenamedGroupFindsWhatTheOldOneHasPublished(t *testing.T) {
	r := newRig(t, 1, 1)
	output := r.crashAfterPublishing()
	r.options.Group = kafkatest.Name()
	r.produce(1)
	r.runOnce()
	r.wantEchoed(output, 11)
}

func TestEveryFieldOfAResultSurvivesItsCheckpoint(t *testing.T) {
	r := newRig(t, 1, 1)
	output := r.Topic(2)
	r.options.Client = append(r.options.Client, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic(output))
	r.options.Store.Clock = func() time.Time { return time.UnixMilli(77) }
	want := []kgo.Record{
		{Partition: 1, Key: []byte{}, Value: nil, Timestamp: time.UnixMilli(5)},
		{Partition: 1, Key: nil, Value: []byte{}, Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("b")}, {Key: ""}}},
	}
	r.onRecord = func(_ context.Context, s *tally, _ *kgo.Record) error {
		return errors.Join(s.Emit(new(want[0])), s.Emit(new(want[1])))
	}
	r.produce(1)
	r.runOnce()
	want[1].Timestamp = time.UnixMilli(77)
	var got []kgo.Record
	for _, record := range r.ReadAll(output) {
		got = append(got, kgo.Record{Partition: record.Partition, Key: record.Key, Value: record.Value, Timestamp: record.Timestamp})
		if len(record.Headers) > 0 {
			got[len(got)-1].Headers = record.Headers
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v,\nwant %+v", got, want)
	}
}

func TestOneRecordMayEmitMoreThanASinkHolds(t *testing.T) {
	const results, size = 80, 512 << 10
	r := newRig(t, 1, 1)
	fake, output := r.Fake(), r.Topic(1)
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) (err error) {
		for i := 0; i < results && err == nil && record.Offset == 0; i++ {
			err = s.Emit(&kgo.Record{Topic: output, Key: bytes.Repeat([]byte("k"), size), Value: fmt.Append(nil, i)})
		}
		if record.Offset == 1 {
			err = s.Emit(&kgo.Record{Topic: output, Value: fmt.Append(nil, results)})
		}
		return err
	}
	r.produce(2)
	stuck := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
	w := r.start()
	eventually(t, "the first part is in a checkpoint", func() bool { return stuck.Hits() > 0 })
	w.crash()
	stuck.Remove()
	r.runOnce()
	r.wantEchoed(output, results+1)
	// However well they compress, no transaction may unpack them all. Each ends in a marker, which takes an offset.
	if markers := r.ReadAll(output)[results].Offset - results; markers < 3 {
		t.Errorf("40 MiB of results are divided by %d markers", markers)
	}
	if r.handled.Load() != 2 {
		t.Errorf("%d records were handled", r.handled.Load())
	}
}

func TestStopPublishesEverything(t *testing.T) {
	r := newRig(t, 1, 1)
	output, w := r.echo(), r.start()
	r.produce(10)
	r.settle(w)
	_, err := w.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{Stop: true})
	check(t, err)
	r.wantEchoed(output, 10)
}
