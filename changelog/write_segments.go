package changelog

import (
	"bytes"
	"fmt"
	"iter"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// writtenSegmentSize is where WriteSegments ends a segment.
const writtenSegmentSize = 8 << 20

// WriteSegments encodes changes, whose keys must ascend, as a log that Open can
// replay. Each segment holds a few megabytes, plus at most one change, and belongs
// to emit. No changes make no segments.
func WriteSegments(changes iter.Seq[statebackend.Change], emit func(segment []byte) error) error {
	var open segment.Buffer
	var groups ref.Range
	flush := func() error {
		draft := open.Seal()
		if draft.Records() == 0 {
			return nil
		}
		encoded, _ := draft.Encode(groups)
		return emit(encoded)
	}
	var previous []byte
	for change := range changes {
		if err := checkChange(change, previous); err != nil {
			return err
		}
		previous = append(previous[:0], change.Key...)
		if groups.End = bytekey.GroupOf(change.Key) + 1; open.Records() == 0 {
			groups.Start = groups.End - 1
		}
		if change.Delete {
			open.Append(segment.Delete, change.Key, nil)
		} else {
			open.Append(segment.Put, change.Key, change.Value)
		}
		if open.Size() >= writtenSegmentSize {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}

func checkChange(change statebackend.Change, previous []byte) error {
	switch _, ok := rowSizeOf(change.Key); {
	case !ok || bytekey.GroupOf(change.Key) >= statebackend.MaxKeyGroups:
		return invalidKey(change.Key)
	case len(change.Value) > statebackend.MaxValueSize:
		return tooLarge("value", len(change.Value), statebackend.MaxValueSize)
	case bytes.Compare(previous, change.Key) >= 0:
		return fmt.Errorf("key %.32x does not ascend from %.32x", change.Key, previous)
	}
	return nil
}
