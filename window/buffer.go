package window

import (
	"cmp"
	"slices"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// slot places a record in a buffer: its time, and a number that none of the key's other records has.
type slot = codec.Pair[int64, int64]

var slots = codec.PairOf(codec.Int64, codec.Int64)

// during selects the slots from one time through another.
func during(from, through int64) state.Span[slot] {
	return state.From(slot{First: from}).Below(slot{First: through + 1})
}

// reservation is how many numbers a buffer takes with one write of operator state.
const reservation = 1 << 20

// buffer holds each key's records in order of time, and then of arrival. It numbers
// them as they come, so that adding one reads nothing.
type buffer[K, V any] struct {
	*state.Map[K, slot, V]
	// reserved is above every number so far. A restored task goes on from the highest of all tasks.
	reserved    *state.OperatorList[int64]
	next, limit int64
}

func newBuffer[K, V any](o *operator[K], part string, keys codec.Codec[K], records codec.Codec[V]) (*buffer[K, V], error) {
	m, err1 := state.NewMap(o.store, o.part(part), keys, slots, records)
	reserved, err2 := state.NewUnionList(o.store, o.part(part+"-numbers"), codec.Int64)
	return &buffer[K, V]{Map: m, reserved: reserved}, cmp.Or(err1, err2)
}

func (b *buffer[K, V]) append(key K, at int64, record V) (slot, error) {
	if b.next < b.limit {
		b.next++
		placed := slot{First: at, Second: b.next}
		return placed, b.Put(key, placed, record)
	}
	taken, err := b.reserved.Get()
	if err != nil {
		return slot{}, err
	}
	// The record goes first: if it is refused, nothing has changed.
	placed := slot{First: at, Second: slices.Max(append(taken, 0)) + 1}
	if err := b.Put(key, placed, record); err != nil {
		return slot{}, err
	}
	b.next, b.limit = placed.Second, placed.Second+reservation
	return placed, b.reserved.Set([]int64{b.limit})
}

// These make a buffer the panes of collected sliding windows, with a pane for each millisecond.

func (b *buffer[K, V]) Add(key K, at int64, record V, _ bool) (bool, error) {
	_, err := b.append(key, at, record)
	return false, err
}

func (b *buffer[K, V]) Read(key K, span Span) (records []V, latest int64, found bool, err error) {
	for entry, err := range b.Range(key, during(span.Start, span.End-1)) {
		if err != nil {
			return nil, 0, false, err
		}
		records, latest = append(records, entry.Value), entry.Key.First
	}
	return records, latest, len(records) > 0, nil
}

func (b *buffer[K, V]) Holds(key K, span Span) (bool, error) {
	_, found, err := first(b.Range(key, during(span.Start, span.End-1)))
	return found, err
}

func (b *buffer[K, V]) Trim(key K, before int64) (int64, bool, error) {
	if err := b.DeleteRange(key, state.Below(slot{First: before})); err != nil {
		return 0, false, err
	}
	entry, found, err := first(b.All(key))
	return entry.Key.First, found, err
}
