package state

import (
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// Timers is a set of timers, each a key and a time in Unix milliseconds. They are
// stored like other keyed state, so there may be more than fit in memory.
// They fire only within [Timers.Advance].
type Timers[K any] struct {
	queue *rawstate.Queue
	keys  keyCodec[K]
}

// NewEventTimers declares [Timers] that go by event time. Advancing them raises
// the store's [Watermark].
func NewEventTimers[K any](store Handle, name string, keys codec.Codec[K]) (*Timers[K], error) {
	return newTimers(store, name, catalog.EventTimers, keys)
}

// NewProcessingTimers declares [Timers] that go by the store's clock. The store's
// Due channel signals when the first is due; the owner then advances them to the
// present.
func NewProcessingTimers[K any](store Handle, name string, keys codec.Codec[K]) (*Timers[K], error) {
	return newTimers(store, name, catalog.ProcessingTimers, keys)
}

func newTimers[K any](store Handle, name string, kind catalog.Kind, c codec.Codec[K]) (*Timers[K], error) {
	keys, err := newKeyCodec(c)
	description := catalog.State{Name: name, Kind: kind, Key: keys.keyName, Namespace: keys.spaceName}
	queue, err := declare(store, description, (*rawstate.Store).Queue, err)
	if err != nil {
		return nil, err
	}
	return &Timers[K]{queue: queue, keys: keys}, nil
}

// Set adds a timer, unless key already has one at that time. One whose time has
// passed fires at the next Advance.
func (t *Timers[K]) Set(key K, at int64) error {
	encoded, namespace, err := t.keys.encode(key)
	if err == nil {
		err = t.queue.Set(at, encoded, namespace)
	}
	return named(t.queue.Name, err)
}

// Delete removes a timer, if it is there.
func (t *Timers[K]) Delete(key K, at int64) error {
	encoded, namespace, err := t.keys.encode(key)
	if err == nil {
		err = t.queue.Delete(at, encoded, namespace)
	}
	return named(t.queue.Name, err)
}

// Next returns the time of the earliest timer, or false if there is none.
func (t *Timers[K]) Next() (at int64, pending bool, err error) {
	at, pending, err = t.queue.Next()
	return at, pending, named(t.queue.Name, err)
}

// Advance removes each timer up to and including the given time, earliest first,
// and calls fire for it. Timers of one instant come in a fixed but arbitrary order.
//
// Fire may use any state, and may set and delete timers; one that it sets no later
// than to fires within this call. If fire fails, its timer stays pending and
// Advance returns an error that wraps the failure. What fire had changed is not undone.
// A cut within fire fails, since it would hold neither the timer nor the rest of its work.
//
// For event timers the watermark rises to each timer's time before it fires, and
// at last to the given time, as by [AdvanceWatermark].
func (t *Timers[K]) Advance(to int64, fire func(key K, at int64) error) error {
	if fire == nil {
		return named(t.queue.Name, errNoFunc)
	}
	return named(t.queue.Name, t.queue.Advance(to, func(at int64, encoded, namespace []byte) error {
		key, err := t.keys.decode(encoded, namespace)
		if err != nil {
			return err
		}
		return fire(key, at)
	}))
}
