package kafka

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/kafka/internal/publish"
)

// Partition is one partition of all the topics, from [Handler.Open] until it is
// closed. Use it only in the handler's functions and in those given to [Runner.Do].
type Partition struct {
	number  int32
	store   *cairn.Store
	options *Options
	outlet
	// cause is the record that is being handled, if any.
	cause publish.Cause
	// announcer is nil unless the group passes its watermarks on.
	announcer *announcer
}

// outlet is where a partition's emitted records go.
type outlet struct {
	defaultTopic string
	// maxSize returns the limit on the publish.Size of a record.
	maxSize func(topic string) int
	// atOnce, if not nil, takes the records in place of the outbox, and keeps them.
	atOnce func(*kgo.Record, publish.Cause) error
	outbox *outbox
}

// Number returns the partition's number.
func (p *Partition) Number() int32 { return p.number }

// Store returns the store to declare states on, and to attach a sink to. The
// runner takes its checkpoints and closes it.
func (p *Partition) Store() *cairn.Store { return p.store }

// Emit sends a record, which from then on is the runner's. It is published once a
// checkpoint includes it, and readers of committed records see it exactly once;
// but see Options.AtLeastOnce. Without a timestamp it gets the clock's.
//
// A record that is too large for its topic gives a *ResultError, and changes
// nothing. The handler may return that, or go on without the record.
func (p *Partition) Emit(record *kgo.Record) error {
	if record == nil {
		return errors.New("the record to emit is nil")
	}
	if record.Topic = cmp.Or(record.Topic, p.defaultTopic); record.Topic == "" {
		return newResultError(new(*record), p.cause, errors.New("it names no topic"))
	}
	if size, limit := publish.Size(record), p.maxSize(record.Topic); size > limit {
		return newResultError(new(*record), p.cause, fmt.Errorf("it takes %d bytes, and the limit is %d: %w", size, limit, kerr.MessageTooLarge))
	}
	raw := rawstate.Of(p.store)
	if err := raw.Frozen(); err != nil {
		return err
	}
	raw.NoteChange()
	if p.announcer.mustPrecede(record) {
		if err := p.announcer.announce(p.sendTimed); err != nil {
			return err
		}
	}
	return p.sendTimed(record)
}

// Rekey emits a record's value, headers and timestamp to Options.RekeyTo, under another key.
func (p *Partition) Rekey(key []byte, record *kgo.Record) error {
	if p.options.RekeyTo == "" || record == nil {
		return errors.New("re-keying needs Options.RekeyTo and a record")
	}
	return p.Emit(&kgo.Record{Topic: p.options.RekeyTo, Key: key, Value: record.Value, Headers: record.Headers, Timestamp: record.Timestamp})
}

func (p *Partition) sendTimed(record *kgo.Record) error {
	if record.Timestamp.IsZero() {
		record.Timestamp = p.options.Store.Clock()
	}
	if p.atOnce != nil {
		return p.atOnce(new(*record), p.cause) // a copy, so that the handler's own need not be on the heap
	}
	return p.outbox.send(record, p.cause)
}

// announce passes the watermark on, if it has changed.
func (p *Partition) announce() error {
	if !p.announcer.owes() {
		return nil
	}
	return p.announcer.announce(p.sendTimed)
}
