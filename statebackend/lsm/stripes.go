package lsm

import (
	"bytes"
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/ref"
)

const (
	// The measure is keys and not bytes, since the time of a compaction follows them.
	keysPerStripe = 4 << 20
	// With fewer keys than fill this many, paced writes outlast a compaction of them
	// all, and two compactions at once would only take the application's core.
	minStripes = 4
	// More stripes would make the tables of level 0 small, and each is an object to upload.
	maxStripes = 8
)

// stripes divides the key groups of a large database into ranges that no new table crosses.
//
// A batch has keys in every group. As one table of level 0 it would overlap all
// of the next level, and the two would be compacted in one long job, on one core,
// while writes wait. Any goroutine may call it.
type stripes struct {
	groups   ref.Range
	keysEach int64
	// keys is the number of entries in the tables, at the latest census.
	keys atomic.Int64
}

// count grows to a multiple of itself, so that the bounds stay where they are.
func (s *stripes) count() int {
	switch full := s.keys.Load() / s.keysEach; {
	case full < minStripes:
		return 1
	case full < maxStripes:
		return minStripes
	default:
		return maxStripes
	}
}

// end returns the lowest key of the stripe after key's, or nil if there is none.
func (s *stripes) end(key []byte) []byte {
	for i, count := 1, s.count(); i < count; i++ {
		group := s.groups.Start + s.groups.Len()*i/count
		if end := binary.BigEndian.AppendUint16(nil, uint16(group)); bytes.Compare(key, end) < 0 {
			return end
		}
	}
	return nil
}

// spanPolicy makes flushes and compactions keep to the stripes. It also keeps the older values that
// a view needs out of value blocks, since the directory cannot index a table that has those.
func (s *stripes) spanPolicy(start []byte) (pebble.SpanPolicy, []byte, error) {
	return pebble.SpanPolicy{DisableValueSeparationBySuffix: true}, s.end(start), nil
}
