package window

import (
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// slot places a record in a buffer: its time, and a number among the key's records of that time.
type slot = codec.Pair[int64, int64]

var slots = codec.PairOf(codec.Int64, codec.Int64)

// during selects the slots from one time through another.
func during(from, through int64) state.Span[slot] {
	return state.From(slot{First: from}).Below(slot{First: through + 1})
}

// buffer holds each key's records in order of time, and then of arrival.
type buffer[K, V any] struct{ *state.Map[K, slot, V] }

func newBuffer[K, V any](o *operator[K], part string, keys codec.Codec[K], records codec.Codec[V]) (buffer[K, V], error) {
	m, err := state.NewMap(o.store, o.part(part), keys, slots, records)
	return buffer[K, V]{m}, err
}

func (b buffer[K, V]) append(key K, at int64, record V) (slot, error) {
	last, found, err := first(b.Range(key, during(at, at).Backward()))
	if err != nil {
		return slot{}, err
	}
	next := slot{First: at}
	if found {
		next.Second = last.Key.Second + 1
	}
	return next, b.Put(key, next, record)
}

// These make a buffer the panes of collected sliding windows, with a pane for each millisecond.

func (b buffer[K, V]) add(key K, at int64, record V, _ bool) (bool, error) {
	placed, err := b.append(key, at, record)
	return placed.Second > 0, err
}

func (b buffer[K, V]) read(key K, span Span) (records []V, found bool, err error) {
	for entry, err := range b.Range(key, during(span.Start, span.End-1)) {
		if err != nil {
			return nil, false, err
		}
		records = append(records, entry.Value)
	}
	return records, len(records) > 0, nil
}

func (b buffer[K, V]) earliest(key K) (int64, bool, error) {
	entry, found, err := first(b.All(key))
	return entry.Key.First, found, err
}

func (b buffer[K, V]) dropBefore(key K, at int64) error {
	return b.DeleteRange(key, state.Below(slot{First: at}))
}
