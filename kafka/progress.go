package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/state"
)

// progressState names the operator state that the runner keeps in each store.
const progressState = "cairn.kafka"

// noEpoch is Kafka's way to say that a leader epoch is unknown.
const noEpoch = -1

// input is how far one topic's partition has been handled.
type input struct {
	// Next is the offset to read, and Epoch the leader epoch of the record before it.
	Next  int64   `cbor:"1,keyasint"`
	Epoch int32   `cbor:"2,keyasint"`
	Topic topicID `cbor:"3,keyasint"`
	// Latest is the greatest event time so far, if Timed.
	Latest int64 `cbor:"4,keyasint"`
	Timed  bool  `cbor:"5,keyasint"`
	// Senders has the partitions of the group that re-keys into the topic, once one has
	// announced its watermark. Latest then follows them, and not the records.
	Senders []sender `cbor:"6,keyasint,omitempty"`

	idleness idleness
}

func (in *input) seek(offset int64) { in.Next, in.Epoch = offset, noEpoch }

type storedProgress struct {
	Partitions int32 `cbor:"1,keyasint"`
	// Inputs keeps a topic that is no longer read, so that it would not be counted twice if it came back.
	Inputs map[string]input `cbor:"2,keyasint"`
	// Overflow says which emitted records wait in keyed state.
	Overflow overflowRange `cbor:"3,keyasint"`
}

var progressFormat = wire.Format[storedProgress]{Magic: "CAIRNOFF", Version: 2}

// progress is a partition's offsets and event time, which are part of every cut.
type progress struct {
	cell   *state.Cell[[]byte]
	stored storedProgress
	inputs map[string]*input
}

func loadProgress(store *cairn.Store, partitions int32, topics []string) (*progress, error) {
	cell, err := state.NewCell(store, progressState, codec.Bytes)
	if err != nil {
		return nil, err
	}
	p := &progress{cell: cell, stored: storedProgress{Partitions: partitions}, inputs: map[string]*input{}}
	record, found, err := cell.Get()
	if found {
		err = progressFormat.Decode(record, &p.stored)
	}
	if err != nil {
		return nil, err
	}
	if p.stored.Inputs == nil {
		p.stored.Inputs = map[string]input{}
	}
	for _, topic := range topics {
		if in, known := p.stored.Inputs[topic]; known {
			p.inputs[topic] = &in
		}
	}
	return p, checkCount(p.stored.Partitions, partitions)
}

// locate starts a new input at its earliest record, and checks that a restored one can go on.
func (p *progress) locate(ctx context.Context, client *kgo.Client, topic string, id topicID, partition int32) (*OffsetLostError, error) {
	in, restored := p.inputs[topic]
	if !restored {
		in = &input{Epoch: noEpoch}
	}
	epoch := in.Epoch
	recreated := in.Topic != id && in.Topic != topicID{} && id != topicID{}
	if recreated {
		epoch = noEpoch
	}
	start, end, behind, err := readable(ctx, client, topic, partition, epoch)
	if err != nil {
		return nil, err
	}
	// A leader that has been deposed, and does not know it, has a short log. Without IDs it may be a new topic.
	if behind && in.Next > end && id != (topicID{}) {
		return nil, fmt.Errorf("a broker has topic %q only up to offset %d: %w", topic, end, kerr.UnknownLeaderEpoch)
	}
	if !restored {
		in.seek(start)
	}
	in.Topic, p.inputs[topic] = id, in
	if recreated || in.Next < start || in.Next > end {
		return &OffsetLostError{Topic: topic, Partition: partition, Offset: in.Next, Start: start, End: max(start, end), Recreated: recreated}, nil
	}
	return nil, nil
}

func (p *progress) save() error {
	for topic, in := range p.inputs {
		p.stored.Inputs[topic] = *in
	}
	record, err := progressFormat.Encode(&p.stored)
	if err != nil {
		return err
	}
	return p.cell.Set(record)
}

// offsets is where each topic goes on.
type offsets map[string]kgo.EpochOffset

func (p *progress) offsets() offsets {
	all := make(offsets, len(p.inputs))
	for topic, in := range p.inputs {
		all[topic] = kgo.EpochOffset{Epoch: in.Epoch, Offset: in.Next}
	}
	return all
}
