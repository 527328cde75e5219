package publish

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

// Cause is the record whose handler emitted a result. Topic is empty if there was none.
type Cause struct {
	Topic  string
	Offset int64
}

// Result is an emitted record, with its cause.
type Result struct {
	kgo.Record
	Cause Cause
}

// Parcel is a run of results, as a checkpoint stores it. The zero value is empty.
type Parcel struct {
	// Origin is set by [Target.Add].
	Origin Origin   `cbor:"1,keyasint"`
	Topics []string `cbor:"2,keyasint"`
	Count  int      `cbor:"3,keyasint"`
	// Packed has the results one after another, in the order of Append's fields.
	Packed []byte `cbor:"-"`
	// A result's time and its cause's offset are stored as the differences from these, of the one before.
	millis, offset int64
}

var (
	parcelFormat = wire.Format[Parcel]{Magic: "CAIRNKOU", Version: 1}
	// ParcelCodec stores a parcel. A decoded one lies in the bytes that it came from.
	ParcelCodec = codec.New("cairn.kafka.output", appendParcel, decodeParcel)

	errMalformed = errors.New("a parcel of emitted records is malformed")
)

// appendParcel leaves the results outside the frame, which would copy them twice more. Whatever stores a parcel has a checksum.
func appendParcel(dst []byte, p Parcel) ([]byte, error) {
	label, err := parcelFormat.Encode(&p)
	return append(appendNullable(dst, label), p.Packed...), err
}

func decodeParcel(stored []byte) (p Parcel, err error) {
	u := unpacker{data: stored}
	err = parcelFormat.Decode(u.nullable(), &p)
	p.Packed = stored[u.at:]
	return p, err
}

// Append copies a record into the parcel.
func (p *Parcel) Append(record *kgo.Record, cause Cause) {
	millis := record.Timestamp.UnixMilli()
	b := binary.AppendVarint(p.Packed, p.topicNumber(record.Topic))
	b = binary.AppendVarint(b, int64(record.Partition))
	b = binary.AppendVarint(b, millis-p.millis)
	b = appendNullable(appendNullable(b, record.Key), record.Value)
	b = binary.AppendVarint(b, int64(len(record.Headers)))
	for _, header := range record.Headers {
		b = append(binary.AppendVarint(b, int64(len(header.Key))), header.Key...)
		b = appendNullable(b, header.Value)
	}
	b = binary.AppendVarint(b, p.topicNumber(cause.Topic))
	p.Packed = binary.AppendVarint(b, cause.Offset-p.offset)
	p.Count, p.millis, p.offset = p.Count+1, millis, cause.Offset
}

func (p *Parcel) topicNumber(topic string) int64 {
	number := slices.Index(p.Topics, topic)
	if number < 0 {
		number, p.Topics = len(p.Topics), append(p.Topics, topic)
	}
	return int64(number)
}

// appendNullable keeps nil apart from empty, since a nil value deletes its key.
func appendNullable(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

// Unpack returns the results, whose keys and values lie in the parcel. It may use the memory of spare.
func (p *Parcel) Unpack(spare []Result) ([]Result, error) {
	const smallestResult = 8
	if p.Count < 0 || p.Count > len(p.Packed)/smallestResult {
		return nil, errMalformed
	}
	results, u := slices.Grow(spare[:0], p.Count)[:p.Count], unpacker{data: p.Packed}
	clear(results)
	var millis, offset int64
	for i := range results {
		r := &results[i]
		u.fetchAhead()
		r.Topic, r.Partition = u.topic(p.Topics), int32(u.number())
		millis += u.number()
		r.Timestamp, r.Key, r.Value = time.UnixMilli(millis), u.nullable(), u.nullable()
		for left := u.number(); left > 0 && !u.failed; left-- {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(u.nullable()), Value: u.nullable()})
		}
		r.Cause.Topic = u.topic(p.Topics)
		offset += u.number()
		r.Cause.Offset = offset
	}
	if u.failed || u.at < len(u.data) {
		return nil, fmt.Errorf("%w: it does not hold the %d that it counts", errMalformed, p.Count)
	}
	return results, nil
}

// unpacker gives zeros once it has failed.
type unpacker struct {
	data   []byte
	at     int
	failed bool
	// fetched is how far the data has been asked for.
	fetched int
}

// fetchAhead spares each result a wait for memory. Where the next one starts is known only once this one is read.
func (u *unpacker) fetchAhead() {
	end := min(u.at+32*prefetch.Line, len(u.data))
	prefetch.Bytes(u.data[max(u.fetched, u.at):end])
	u.fetched = end
}

func (u *unpacker) fail() { u.at, u.failed = len(u.data), true }

func (u *unpacker) number() int64 {
	n, size := binary.Varint(u.data[u.at:])
	if size <= 0 {
		u.fail()
		return 0
	}
	u.at += size
	return n
}

func (u *unpacker) nullable() (field []byte) {
	switch size := u.number(); {
	case size < -1 || size > int64(len(u.data)-u.at):
		u.fail()
	case size >= 0:
		field = u.data[u.at:][:size:size]
		u.at += len(field)
	}
	return field
}

func (u *unpacker) topic(topics []string) string {
	number := u.number()
	if number < 0 || number >= int64(len(topics)) {
		u.fail()
		return ""
	}
	return topics[number]
}

// Size returns the bytes of a batch that holds only this record, before compression.
func Size(record *kgo.Record) int {
	const batchHeader, attributesAndDeltas = 65, 3
	size := attributesAndDeltas + prefixed(len(record.Key)) + prefixed(len(record.Value)) + varintSize(len(record.Headers))
	for _, header := range record.Headers {
		size += prefixed(len(header.Key)) + prefixed(len(header.Value))
	}
	return batchHeader + prefixed(size)
}

func prefixed(length int) int { return varintSize(length) + length }

func varintSize(n int) (size int) {
	for size = 1; n >= 0x40; size++ {
		n >>= 7
	}
	return size
}
