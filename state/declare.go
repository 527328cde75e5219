package state

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/ref"
)

// Handle is what states are declared on: a *cairn.Store, a follower's *cairn.View, or an operator from package offline.
type Handle = rawstate.Handle

var (
	// ErrIncompatible is wrapped by the error for a declaration whose kind, codecs or types
	// cannot read the existing state, or whose name hashes to the same ID as another's.
	ErrIncompatible = ref.ErrIncompatible
	// ErrUnordered is wrapped by the error of a range call on a map whose keys'
	// codec does not preserve order.
	ErrUnordered = errors.New("the codec does not preserve order")

	errNoStore = errors.New("no store was given")
	errNoCodec = errors.New("a codec is nil, has no name, or was made from a nil codec or function")
	errNoFunc  = errors.New("a function that it needs is nil")
)

// Option adjusts the declaration of a keyed state. [TTL] is one.
type Option interface {
	apply(description *catalog.State) error
}

// TTL is the [Option] that makes entries expire: each value, each element of a
// list and each entry of a map by itself. An expired entry is never returned, and
// a sweep frees its space even if nobody reads it.
//
// It may be added, changed or removed from one run to the next. What has expired
// stays expired: a declaration that lengthens or removes the TTL first passes over
// the state to delete it. The new setting applies to all other entries, and those
// written without a TTL count as written when it was added.
type TTL struct {
	// After is how long an entry lives after it was last written. It counts in
	// whole milliseconds, and is at least one.
	After time.Duration
	// RefreshOnRead makes a read start that time anew, as a write does.
	// The Peek methods, and scans of all keys, never do.
	RefreshOnRead bool
	// EventTime measures time by the key's watermark, and not by the store's clock.
	// An entry counts as written at the time given to [SetRecordTime], or at the
	// watermark if that is later. With neither, it is the first watermark.
	EventTime bool
}

func (t TTL) apply(description *catalog.State) error {
	if t.After < time.Millisecond {
		return fmt.Errorf("TTL.After is %v, but must be at least a millisecond; for no TTL, leave the option out", t.After)
	}
	if description.TTL != (catalog.TTL{}) {
		return errors.New("it was given more than one TTL")
	}
	description.TTL = catalog.TTL{Millis: t.After.Milliseconds(), Clock: layout.ProcessingTime, RefreshOnRead: t.RefreshOnRead}
	if t.EventTime {
		description.TTL.Clock = layout.EventTime
	}
	return nil
}

// Info describes one state of a store.
type Info struct {
	Name string
	// Kind is "value", "list", "map", "reducing", "aggregating", "event-timers",
	// "processing-timers", "split-list" (a [Cell] too), "union-list" or "broadcast-map".
	Kind string
	// Declared is false for restored state that has not been declared in this run.
	// Such state stays in every checkpoint, under its last TTL, until it is dropped.
	Declared bool
}

// Describe lists the states of a store, sorted by name.
func Describe(store Handle) []Info {
	s := rawOf(store)
	if s == nil {
		return nil
	}
	var infos []Info
	for _, description := range s.States() {
		infos = append(infos, Info{Name: description.Name, Kind: string(description.Kind), Declared: s.Declared(description.Name)})
	}
	return infos
}

// Drop deletes all of the named state, declared or not, and frees the name for
// any kind. It takes time in proportion to the state's size, and does nothing if
// there is no such state. In a job, every task of the operator must drop it.
func Drop(store Handle, name string) error {
	s := rawOf(store)
	if s == nil {
		return named(name, errNoStore)
	}
	if err := s.EnterToWrite(); err != nil {
		return named(name, err)
	}
	defer s.Guard().Leave()
	return named(name, s.Drop(name))
}

// rawOf returns nil for a nil store, such as that of a failed Open.
func rawOf(store Handle) *rawstate.Store {
	if v := reflect.ValueOf(store); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return rawstate.Of(store)
}

// declare enters a description with one of the raw store's methods, unless one of
// the problems met in drawing it up is not nil.
func declare[T any](store Handle, description catalog.State, enter func(*rawstate.Store, catalog.State) (*T, error), problems ...error) (*T, error) {
	s := rawOf(store)
	if s == nil {
		return nil, named(description.Name, errNoStore)
	}
	for _, err := range problems {
		if err != nil {
			return nil, named(description.Name, err)
		}
	}
	if err := s.Guard().Enter(); err != nil {
		return nil, named(description.Name, err)
	}
	defer s.Guard().Leave()
	return enter(s, description)
}

// named adds the name of a state to an error that is not nil.
func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("state %q: %w", name, err)
}
