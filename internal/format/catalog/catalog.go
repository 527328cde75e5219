// Package catalog describes the states of an operator: their names, kinds,
// codecs and shapes. Every checkpoint carries one, merged over the operator's tasks.
package catalog

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// MaxNameSize limits the name of a state, in bytes.
const MaxNameSize = 1024

// Kind is the type of a state. The strings are part of the stored format.
type Kind string

// The kinds of keyed state, then those of operator state. A cell is a SplitList.
const (
	Value            Kind = "value"
	List             Kind = "list"
	Map              Kind = "map"
	Reducing         Kind = "reducing"
	Aggregating      Kind = "aggregating"
	EventTimers      Kind = "event-timers"
	ProcessingTimers Kind = "processing-timers"

	SplitList    Kind = "split-list"
	UnionList    Kind = "union-list"
	BroadcastMap Kind = "broadcast-map"
)

// Shape returns the shape of the kind's keys, or false if it is not keyed state.
func (k Kind) Shape() (statebackend.Shape, bool) {
	switch k {
	case Value, Reducing, Aggregating:
		return statebackend.Point, true
	case List, Map:
		return statebackend.Row, true
	case EventTimers, ProcessingTimers:
		return statebackend.Queue, true
	default:
		return 0, false
	}
}

// Mode returns how the kind is handed out at a restore, or false if it is not operator state.
func (k Kind) Mode() (taskstate.ListMode, bool) {
	switch k {
	case SplitList:
		return taskstate.Split, true
	case UnionList:
		return taskstate.Union, true
	case BroadcastMap:
		return taskstate.Broadcast, true
	default:
		return 0, false
	}
}

// State describes one state. Codecs are given by name, and are empty where the
// state has no such part.
type State struct {
	Name      string `cbor:"1,keyasint" json:"name"`
	Kind      Kind   `cbor:"2,keyasint" json:"kind"`
	Key       string `cbor:"3,keyasint,omitempty" json:"key,omitempty"`
	Namespace string `cbor:"4,keyasint,omitempty" json:"namespace,omitempty"`
	MapKey    string `cbor:"5,keyasint,omitempty" json:"map_key,omitempty"`
	// Values has the codec of each version of the values, oldest first. Timers have none.
	Values []string `cbor:"6,keyasint,omitempty" json:"values,omitempty"`
	// TTL is the setting last declared. Values may carry timestamps without it.
	TTL TTL `cbor:"7,keyasint,omitzero" json:"ttl,omitzero"`
	// Since stands in for the timestamp of a value that has none by the TTL's
	// clock. It is the time when the last task began to apply the TTL.
	Since *int64 `cbor:"8,keyasint,omitempty" json:"since,omitempty"`
	// Revision counts the changes of TTL, so that a task that has declared the
	// new one outranks a task that still carries the old.
	Revision uint64 `cbor:"9,keyasint,omitempty" json:"revision,omitempty"`
	// Types has the shapes of what the codecs encode.
	Types Types `cbor:"20,keyasint,omitzero" json:"types,omitzero"`
}

// TTL says when a state's values expire. The zero TTL means never.
type TTL struct {
	Millis        int64        `cbor:"1,keyasint" json:"millis"`
	Clock         layout.Clock `cbor:"2,keyasint" json:"clock"`
	RefreshOnRead bool         `cbor:"3,keyasint,omitempty" json:"refresh_on_read,omitempty"`
}

// ID returns what identifies the state within keys, or false if it is not keyed state.
func (s *State) ID() (statebackend.StateID, bool) {
	shape, keyed := s.Kind.Shape()
	return statebackend.StateIDOf(s.Name, shape), keyed
}

// Validate checks the description by itself.
func (s *State) Validate() error {
	if s.Name == "" || len(s.Name) > MaxNameSize || !utf8.ValidString(s.Name) {
		return fmt.Errorf("state %.64q: a name must be 1 to %d bytes of UTF-8", s.Name, MaxNameSize)
	}
	shape, keyed := s.Kind.Shape()
	_, unkeyed := s.Kind.Mode()
	timers := keyed && shape == statebackend.Queue
	switch {
	case !keyed && !unkeyed:
		return fmt.Errorf("state %q: unknown kind %.64q", s.Name, s.Kind)
	case len(s.Values) == 0 && !timers:
		return fmt.Errorf("state %q: no codec for its values", s.Name)
	case len(s.Values) > layout.MaxVersions:
		return fmt.Errorf("state %q: its codec has %d versions, over the limit of %d", s.Name, len(s.Values), layout.MaxVersions)
	case s.TTL != TTL{} && (s.TTL.Millis < 1 || s.TTL.Clock != layout.ProcessingTime && s.TTL.Clock != layout.EventTime):
		return fmt.Errorf("state %q: a TTL needs a clock and at least a millisecond", s.Name)
	}
	return s.validateTypes()
}

// Internal reports whether Cairn declares the state itself, for a sink or a runner.
func (s *State) Internal() bool { return strings.HasPrefix(s.Name, "cairn.") }

// canRead checks that s has the kind and the codecs of stored, and perhaps later versions.
func (s *State) canRead(stored *State) error {
	if s.Kind == stored.Kind && (s.Namespace == "") != (stored.Namespace == "") {
		return fmt.Errorf("state %q is %w: a namespace (%q) cannot be added or removed", s.Name, ref.ErrIncompatible, s.Namespace+stored.Namespace)
	}
	parts := []struct{ what, declared, stored string }{
		{"kind", string(s.Kind), string(stored.Kind)},
		{"key codec", s.Key, stored.Key},
		{"namespace codec", s.Namespace, stored.Namespace},
		{"map key codec", s.MapKey, stored.MapKey},
	}
	for _, part := range parts {
		if part.declared != part.stored {
			return fmt.Errorf("state %q is %w: its %s is %q, but was %q", s.Name, ref.ErrIncompatible, part.what, part.declared, part.stored)
		}
	}
	if len(s.Values) < len(stored.Values) || !slices.Equal(s.Values[:len(stored.Values)], stored.Values) {
		return fmt.Errorf("state %q is %w: its value codecs are %q, but were %q; keep those and add to them with codec.Upgrade",
			s.Name, ref.ErrIncompatible, s.Values, stored.Values)
	}
	return nil
}
