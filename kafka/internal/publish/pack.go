package publish

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Packer makes parcels. The zero value is empty; one goroutine uses it.
type Packer struct {
	topics        []string
	count         int
	plain, packed []byte
	// A result's time and its cause's offset are stored as the differences from these, of the one before.
	millis, offset int64
}

// Size returns the [Parcel.PlainSize] of the next parcel so far.
func (p *Packer) Size() int { return len(p.plain) }

// Seal returns the parcel, whose bytes are lent until the next, and starts afresh.
// Compressing it here, while it is in the processor's cache, costs less than it saves on the way to storage.
func (p *Packer) Seal() Parcel {
	parcel := Parcel{Topics: p.topics, Count: p.count, Packed: s2.EncodeSnappy(p.packed[:cap(p.packed)], p.plain)}
	*p = Packer{plain: p.plain[:0], packed: parcel.Packed}
	return parcel
}

// Append copies a record into the next parcel.
func (p *Packer) Append(record *kgo.Record, cause Cause) {
	millis := record.Timestamp.UnixMilli()
	b := binary.AppendVarint(p.plain, p.topicNumber(record.Topic))
	b = binary.AppendVarint(b, int64(record.Partition))
	b = binary.AppendVarint(b, millis-p.millis)
	b = appendNullable(appendNullable(b, record.Key), record.Value)
	b = binary.AppendVarint(b, int64(len(record.Headers)))
	for _, header := range record.Headers {
		b = append(binary.AppendVarint(b, int64(len(header.Key))), header.Key...)
		b = appendNullable(b, header.Value)
	}
	b = binary.AppendVarint(b, p.topicNumber(cause.Topic))
	p.plain = binary.AppendVarint(b, cause.Offset-p.offset)
	p.count, p.millis, p.offset = p.count+1, millis, cause.Offset
}

func (p *Packer) topicNumber(topic string) int64 {
	number := slices.Index(p.topics, topic)
	if number < 0 {
		number, p.topics = len(p.topics), append(p.topics, topic)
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
