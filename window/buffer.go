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
