package window

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/state"
)

// timeLimit bounds times on either side of the epoch, so that adding durations cannot overflow.
const timeLimit = 1 << 60

var (
	errNoCallback = errors.New("it needs a callback for its results, and one for its late records")
	errReentered  = errors.New("it cannot be called from a result that one of its records gives; pass the result on after that call")
)

// Late is a record that came after a result which it belongs in was final.
type Late[K, V any] struct {
	Key   K
	At    int64
	Value V
	// Kept says that the record still counts in later results: those of sliding
	// windows that are open, or of lookups in a table.
	Kept bool
}

// operator is what windows and joins have in common: a name, timers and a lateness.
type operator[K any] struct {
	store    state.Handle
	raw      *rawstate.Store
	name     string
	lateness int64
	// timers carry a number besides the key, whose meaning is up to fire.
	timers *state.Timers[state.Scoped[K, int64]]
	fire   func(timer state.Scoped[K, int64], at int64) error
	// adding is set while a record is half added.
	adding bool
}

// declare declares the timers, and refuses stored state that another definition has written.
// So the text of a definition is part of the stored format.
func (o *operator[K]) declare(keys codec.Codec[K], definition string) error {
	stored, err := state.NewBroadcastMap(o.store, o.part("definition"), codec.String, codec.String)
	if err != nil {
		return err
	}
	was, found, err := stored.Get("")
	if err != nil {
		return err
	}
	if found && was != definition {
		return fmt.Errorf("it is %w: it holds %s, but is declared as %s; give it a new name, and Drop the old one",
			state.ErrIncompatible, was, definition)
	}
	if o.timers, err = state.NewEventTimers(o.store, o.part("timers"), state.Namespaced(keys, codec.Int64)); err != nil {
		return err
	}
	o.raw = rawstate.Of(o.store)
	return stored.Put("", definition)
}

// part names one of the operator's states.
func (o *operator[K]) part(part string) string { return o.name + partSeparator + part }

const partSeparator = "#"

// Drop deletes all that the named windows or join have stored, declared or not.
// In a job, every task must drop it.
func Drop(store state.Handle, name string) error {
	for _, info := range state.Describe(store) {
		if part, ok := strings.CutPrefix(info.Name, name+partSeparator); ok && !strings.Contains(part, partSeparator) {
			if err := state.Drop(store, info.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Advance says that no more records are expected at or before the watermark. It gives
// the results that are then due, in order of time, and frees what is no longer needed.
// At the end of the input, advance to [state.EndOfInput].
func (o *operator[K]) Advance(watermark int64) error {
	if o.adding {
		return o.fail(errReentered)
	}
	return o.fail(o.timers.Advance(watermark, o.fire))
}

// apply runs the changes of one record, all or nothing. It gives them the present of
// the record's key: the first instant after its watermark.
func (o *operator[K]) apply(key K, at int64, change func(now int64) error) error {
	if at <= -timeLimit || at >= timeLimit {
		return o.fail(fmt.Errorf("%d is no time in Unix milliseconds: the limit is 2^60", at))
	}
	if o.adding {
		return o.fail(errReentered)
	}
	o.adding = true
	defer func() { o.adding = false }()
	watermark, known, err := o.timers.Watermark(state.In(key, int64(0)))
	if err != nil {
		return o.fail(err)
	}
	return o.fail(o.raw.Together(func() error { return change(after(watermark, known)) }))
}

// unfired returns the first instant for which a key's timers have yet to fire. That is before its present
// while an Advance is interrupted, and a callback of other timers may then still add a record of that time.
func (o *operator[K]) unfired(key K) (int64, error) {
	fired, known, err := o.timers.Fired(state.In(key, int64(0)))
	return after(fired, known), err
}

// after returns the first instant after a time that may not be known yet, within the limits.
func after(at int64, known bool) int64 {
	if !known {
		return -timeLimit
	}
	return min(max(at, -timeLimit), 2*timeLimit) + 1
}

func (o *operator[K]) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("window %q: %w", o.name, err)
}

// report counts a late record and hands it to the user, who may add it again. It is the last thing done for the record.
func report[K, V any](o *operator[K], late func(Late[K, V]) error, record Late[K, V]) error {
	o.raw.CountLate()
	o.adding = false
	return late(record)
}

// first returns the first item of a loop over state, if it has one.
func first[T any](items iter.Seq2[T, error]) (item T, found bool, err error) {
	for item, err := range items {
		return item, err == nil, err
	}
	return item, false, nil
}

func newOperator[K any](store state.Handle, name string, lateness time.Duration) operator[K] {
	return operator[K]{store: store, name: name, lateness: lateness.Milliseconds()}
}
