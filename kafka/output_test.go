package kafka_test

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// echo makes the handler emit every record to a new topic.
func (r *rig) echo() string {
	output := r.Topic(1)
	r.onRecord = func(_ context.Context, s *tally, record *kgo.Record) error {
		record.Topic = output
		return s.Emit(record)
	}
	return output
}

func TestCheckpointWaitsForAllThatWasEmittedBeforeIt(t *testing.T) {
	r := newRig(t, 1, 1)
	fake, output := r.Fake(), r.echo()
	r.produce(10)
	unacknowledged := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
	w := r.start()
	r.settle(w)

	// Nothing is emitted between the two, so the second waits only for what the first gave up on.
	w.checkpoint(0).Cancel()
	pending := w.checkpoint(0)
	tries := unacknowledged.Hits()
	eventually(t, "the records have been sent twice more", func() bool { return unacknowledged.Hits() >= tries+2 })
	select {
	case <-pending.Done():
		t.Fatal("the checkpoint ended before its records were acknowledged")
	default:
	}
	unacknowledged.Remove()
	_, err := pending.Wait(t.Context())
	check(t, err)
	if got := len(r.ReadAll(output)); got != 10 {
		t.Errorf("the output has %d records", got)
	}
}

func TestRefusedRecordEndsTheRunAndIsEmittedByTheNext(t *testing.T) {
	r := newRig(t, 1, 1)
	fake, output := r.Fake(), r.echo()
	r.produce(10)
	refusal := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	if err := r.start().result(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("Run = %v", err)
	}
	refusal.Remove()
	r.runOnce()
	if got := len(r.ReadAll(output)); got != 10 {
		t.Errorf("the output has %d records", got)
	}
}
