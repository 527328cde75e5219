package publish

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
)

var errMalformed = errors.New("a parcel of emitted records is malformed")

// unpacked is the memory of one parcel's results, which can serve for another's.
type unpacked struct {
	plain   []byte
	results []Result
}

// unpack returns the results, which lie in space.
func (p *Parcel) unpack(space *unpacked) (_ []Result, err error) {
	// At best, three bytes of a Snappy block stand for 64.
	const smallestResult, bestRatio = 8, 22
	if size := p.PlainSize(); size/bestRatio > len(p.Packed) || p.Count < 0 || p.Count > size/smallestResult {
		return nil, errMalformed
	}
	if space.plain, err = s2.Decode(space.plain, p.Packed); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	space.results = slices.Grow(space.results[:0], p.Count)[:p.Count]
	results, u := space.results, unpacker{data: space.plain}
	clear(results)
	var millis, offset int64
	for i := range results {
		r := &results[i]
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
