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
	description := catalog.State{Name: name, Kind: kind}
	keys, err := declareKeys(store, &description, c)
	queue, err := declare(store, description, (*rawstate.Store).Queue, err)
	if err != nil {
		return nil, err
	}
	return &Timers[K]{queue: queue, keys: keys}, nil
}

// Set adds a timer, unless key already has one at that time. One whose time has
// passed fires at the next Advance.
func (t *Timers[K]) Set(key K, at int64) error {
	if err := t.queue.EnterToWrite(); err != nil {
		return named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	encoded, namespace, err := t.keys.encode(key)
	if err == nil {
		err = t.queue.Set(at, encoded, namespace)
	}
	return named(t.queue.Name, err)
}

// Delete removes a timer, if it is there.
func (t *Timers[K]) Delete(key K, at int64) error {
	if err := t.queue.EnterToWrite(); err != nil {
		return named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	encoded, namespace, err := t.keys.encode(key)
	if err == nil {
		err = t.queue.Delete(at, encoded, namespace)
	}
	return named(t.queue.Name, err)
}

// Has reports whether key has a timer at that time which has yet to fire.
func (t *Timers[K]) Has(key K, at int64) (pending bool, err error) {
	if err := t.queue.Guard().Enter(); err != nil {
		return false, named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	encoded, namespace, err := t.keys.encode(key)
	if err == nil {
		pending, err = t.queue.Has(at, encoded, namespace)
	}
	return pending, named(t.queue.Name, err)
}

// Next returns the time of the earliest timer, or false if there is none.
func (t *Timers[K]) Next() (at int64, pending bool, err error) {
	if err := t.queue.Guard().Enter(); err != nil {
		return 0, false, named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	at, pending, err = t.queue.Next()
	return at, pending, named(t.queue.Name, err)
}

// Watermark returns the time through which this set's timers for key count as
// fired, or false if there is none yet. A record for a window whose timer is at or
// before it is late. It never falls, and no restart or rescale changes it.
//
// It is the watermark of the key, or the time through which this set has fired if
// that is later. For keys that the task has taken over from a slower one, it is
// below the store's [Watermark].
func (t *Timers[K]) Watermark(key K) (at int64, known bool, err error) {
	return t.timeOf(key, (*rawstate.Queue).Watermark)
}

// Fired is Watermark without what this set has yet to begin on: the rest of an interrupted Advance,
// or an instant that only other sets have come to. Unlike Watermark, it is no lower within their callbacks.
func (t *Timers[K]) Fired(key K) (at int64, known bool, err error) {
	return t.timeOf(key, (*rawstate.Queue).Fired)
}

func (t *Timers[K]) timeOf(key K, read func(*rawstate.Queue, []byte) (int64, bool, error)) (at int64, known bool, err error) {
	if err := t.queue.Guard().Enter(); err != nil {
		return 0, false, named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	var encoded []byte
	if t.queue.WatermarksDiffer() {
		encoded, _, err = t.keys.encode(key)
	}
	if err == nil {
		at, known, err = read(t.queue, encoded)
	}
	return at, known, named(t.queue.Name, err)
}

// Advance removes each timer up to and including the given time, earliest first,
// and calls fire for it. Timers of one instant come in a fixed but arbitrary order.
//
// Fire may use any state, and may set and delete timers; one that it sets no later
// than to fires within this call. When Advance returns nil, all have fired.
//
// If fire fails or panics before it has changed anything, its timer stays pending.
// If it has changed a state or added to a sink, the store is broken, so that no
// checkpoint holds half of its work. A cut within fire fails for the same reason;
// [BetweenTimers] lets the owner take one between two timers.
//
// For event timers the watermark rises to each timer's time before it fires, and
// at last to the given time, as by [AdvanceWatermark]. But see [EndOfInput].
func (t *Timers[K]) Advance(to int64, fire func(key K, at int64) error) error {
	if err := t.queue.Guard().Enter(); err != nil {
		return named(t.queue.Name, err)
	}
	defer t.queue.Guard().Leave()
	if fire == nil {
		return named(t.queue.Name, errNoFunc)
	}
	if frozen := t.queue.Frozen(); frozen != nil {
		// A loop that serves Due may go on asking for processing timers, so long as none is due.
		at, pending, err := t.queue.Next()
		if err == nil && (t.queue.Kind == catalog.EventTimers || pending && at <= to) {
			err = frozen
		}
		return named(t.queue.Name, err)
	}
	return named(t.queue.Name, t.queue.Advance(to, func(at int64, encoded, namespace []byte) error {
		key, err := t.keys.decode(encoded, namespace)
		if err != nil {
			return err
		}
		return t.queue.Guard().Outside(func() error { return fire(key, at) })
	}))
}

// BetweenTimers makes [Timers.Advance] call pause between any two timers, so that
// a burst of them holds up neither checkpoints nor a shutdown. Pause should be
// cheap. It may take a cut, and firing goes on when it returns nil. If it returns
// an error, Advance stops with that error and with nothing half done; the next
// Advance, in this run or after a restore, goes on from there (see [ResumeTime]).
// An Advance within a callback or within pause does not call it. Nil turns pauses off.
//
// Cairn's runners set a pause of their own. With one that cuts, call Advance only
// between records, and let each callback finish its own work, output included.
func BetweenTimers(store Handle, pause func() error) {
	switch s := rawOf(store); {
	case s == nil:
	case pause == nil:
		s.BetweenTimers(nil)
	default:
		s.BetweenTimers(func() error { return s.Guard().Outside(pause) })
	}
}

// NextEventTimer returns the time of the earliest timer in all declared sets of
// event timers, or false if there is none.
func NextEventTimer(store Handle) (at int64, pending bool, err error) {
	s := rawOf(store)
	if s == nil {
		return 0, false, errNoStore
	}
	if err := s.Guard().Enter(); err != nil {
		return 0, false, err
	}
	defer s.Guard().Leave()
	return s.NextEventTimer()
}
