package kafka

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/kafka/internal/publish"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/state"
)

const (
	parcelBytes = 256 << 10
	// cutBytes of waiting output bring a cut, and hold the input back until then.
	cutBytes = 4 << 20
	// sinkBytes is the output in a store's sinks from which further parcels overflow.
	sinkBytes = 3 * cutBytes

	overflowState = "cairn.kafka.overflow"
)

// overflowRange has the keys of the parcels in overflowState, from Head and before Tail.
type overflowRange struct {
	Head int64 `cbor:"1,keyasint,omitempty"`
	Tail int64 `cbor:"2,keyasint,omitempty"`
}

// outbox packs emitted records into parcels for the sink that publishes them. No cut can come
// within a record, so what one emits beyond the sink's room waits in keyed state for later cuts.
type outbox struct {
	store  *cairn.Store
	gauge  *rawstate.Output
	target *publish.Target
	// writer is nil until the handler is open.
	writer *sink.Writer[publish.Parcel]
	open   publish.Packer
	// saved is what compression has taken off the sink's uncut output. The limits apply to what a commit will unpack.
	saved int

	overflow *overflowRange
	// parcels is declared only once it is needed.
	parcels *state.Value[int64, []byte]
	// broken is the first failure, after which a parcel is missing.
	broken error
}

func (o *outbox) send(record *kgo.Record, cause publish.Cause) error {
	if o.open.Append(record, cause); o.open.Size() >= parcelBytes {
		o.seal()
	}
	return o.broken
}

func (o *outbox) overflowing() bool { return o.overflow.Head < o.overflow.Tail }

func (o *outbox) hasRoom() bool {
	return o.writer != nil && int64(o.gauge.Uncut+o.saved)+o.gauge.Held.Load() < sinkBytes
}

// waiting returns the bytes that the sink does not count, or cutBytes if they are many.
func (o *outbox) waiting() int {
	if o.overflowing() {
		return cutBytes
	}
	return o.open.Size() + o.saved
}

func (o *outbox) seal() {
	switch parcel := o.open.Seal(); {
	case o.broken != nil || parcel.Count == 0:
	case o.hasRoom() && !o.overflowing():
		o.broken = o.add(parcel)
	default:
		o.broken = o.spill(parcel)
	}
}

func (o *outbox) add(parcel publish.Parcel) error {
	o.saved += max(0, parcel.PlainSize()-len(parcel.Packed))
	return o.target.Add(o.writer, parcel)
}

// cut gives the sink all that it has room for.
func (o *outbox) cut() error {
	for o.broken == nil && o.overflowing() && o.hasRoom() {
		o.broken = o.refill()
	}
	o.seal()
	o.saved = 0
	return o.broken
}

func (o *outbox) declare() (err error) {
	if o.parcels == nil {
		o.parcels, err = state.NewValue(o.store, overflowState, codec.Int64, codec.Bytes)
	}
	return err
}

func (o *outbox) spill(parcel publish.Parcel) error {
	stored, err := publish.ParcelCodec.Append(nil, parcel)
	if err = errors.Join(err, o.declare()); err != nil {
		return err
	}
	o.overflow.Tail++
	return o.parcels.Set(o.overflow.Tail-1, stored)
}

func (o *outbox) refill() error {
	if err := o.declare(); err != nil {
		return err
	}
	key := o.overflow.Head
	stored, _, err := o.parcels.Get(key)
	if err != nil {
		return err
	}
	parcel, err := publish.ParcelCodec.Decode(stored)
	if err != nil {
		return fmt.Errorf("key %d of state %q: %w", key, overflowState, err)
	}
	o.overflow.Head++
	return errors.Join(o.add(parcel), o.parcels.Clear(key))
}
