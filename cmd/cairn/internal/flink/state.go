package flink

import (
	"errors"
	"fmt"
	"strings"
)

// StateKind is the way in which a state holds its values.
type StateKind string

// The kinds of state. The last three are operator state; the others are keyed.
const (
	ValueState       StateKind = "value"
	ListState        StateKind = "list"
	MapState         StateKind = "map"
	ReducingState    StateKind = "reducing"
	AggregatingState StateKind = "aggregating"
	EventTimers      StateKind = "event_timer"
	ProcessingTimers StateKind = "processing_timer"
	OperatorList     StateKind = "operator_list"
	UnionList        StateKind = "union"
	BroadcastState   StateKind = "broadcast"
)

// IsKeyed reports whether entries have a key group, a key and a namespace.
func (k StateKind) IsKeyed() bool { return k != OperatorList && k != UnionList && k != BroadcastState }

// IsTimers reports whether entries are timers, whose value is their timestamp.
func (k StateKind) IsTimers() bool { return k == EventTimers || k == ProcessingTimers }

// IsList reports whether entries have an index.
func (k StateKind) IsList() bool { return k == ListState || k == OperatorList || k == UnionList }

// State describes one state of an operator, which may have no entries. Keyed
// state and operator state may share a name, so tell states apart by pointer.
type State struct {
	Name string
	Kind StateKind
	// TTL is set if values carry the time of their last write. Flink does not
	// store the duration, and may have kept expired values.
	TTL bool

	Key, Namespace *Type // nil for operator state
	MapKey         *Type // nil except for map and broadcast state
	// Value is the type of one value, list element, map value or accumulator,
	// without the TTL timestamp. For timers it is Long.
	Value *Type

	// Opaque is the first opaque type that any subtask has in any of those, or nil.
	Opaque *Type
	// Mixed is set if subtasks disagree on the types or the TTL, as they can
	// after a schema change. The fields above then describe the first subtask;
	// each [Value] always has its true type.
	Mixed bool
}

// layout is a state as one subtask stored it.
type layout struct {
	State
	shared *State // the operator's view of it
	// suffixed is set if the key and the namespace are each followed by their length.
	suffixed bool
}

const (
	keyedCategory = iota
	listCategory
	broadcastCategory
	timerCategory
	asyncCategory
)

const (
	keyRole       = "KEY_SERIALIZER"
	namespaceRole = "NAMESPACE_SERIALIZER"
	valueRole     = "VALUE_SERIALIZER"
)

var keyedKinds = map[string]StateKind{
	"VALUE": ValueState, "LIST": ListState, "MAP": MapState, "REDUCING": ReducingState, "AGGREGATING": AggregatingState,
}

// layout interprets the description. key is nil in an operator-state stream.
func (d description) layout(key *Type) (*layout, error) {
	l := &layout{State: State{Name: d.name, Key: key, Value: d.serializers[valueRole]}}
	var err error
	switch keyed := key != nil; {
	case keyed && d.category == keyedCategory:
		err = l.describeKeyed(d)
	case keyed && d.category == timerCategory:
		err = l.describeTimers()
	case keyed && d.category == asyncCategory:
		err = fmt.Errorf("it was written through Flink's asynchronous state API: %w", errors.ErrUnsupported)
	case !keyed && d.category == listCategory:
		l.Kind = OperatorList
		if d.options["OPERATOR_STATE_DISTRIBUTION_MODE"] == "UNION" {
			l.Kind = UnionList
		}
	case !keyed && d.category == broadcastCategory && d.serializers[keyRole] != nil:
		l.Kind, l.MapKey = BroadcastState, d.serializers[keyRole]
	default:
		err = fmt.Errorf("its category %d does not fit its stream or its serializers", d.category)
	}
	l.Opaque = firstOpaque(l.Key, l.Namespace, l.MapKey, l.Value)
	return l, err
}

func (l *layout) describeKeyed(d description) error {
	kind := d.options["KEYED_STATE_TYPE"]
	l.Kind, l.Namespace = keyedKinds[kind], d.serializers[namespaceRole]
	switch stored := l.Value; {
	case l.Kind == "":
		return fmt.Errorf("its kind %q is unknown", kind)
	case l.Namespace == nil:
		return errors.New("it has no namespace serializer")
	case l.Kind == ListState && stored.Kind == List:
		l.Value = stored.Elem
	case l.Kind == MapState && stored.Kind == Map:
		l.MapKey, l.Value = stored.Key, stored.Elem
	case l.Kind == MapState && stored.Kind == Opaque:
		l.MapKey = stored
	case (l.Kind == ListState || l.Kind == MapState) && stored.Kind != Opaque:
		return fmt.Errorf("it is a %s, but its type is %s", l.Kind, stored.Kind)
	}
	if l.Value.wrapper == ttlWrapper {
		l.TTL, l.Value = true, l.Value.Fields[1].Type
	}
	// Whether a custom namespace has a fixed length is unknown. Any suffix stays in its bytes.
	l.suffixed = l.Key.fixedSize() == 0 && l.Namespace.fixedSize() == 0 && l.Namespace.Kind != Opaque &&
		(l.Namespace.Kind != Tuple || l.Namespace.FirstOpaque() == nil)
	return nil
}

func (l *layout) describeTimers() error {
	switch {
	case l.Value.wrapper != timerWrapper:
		return fmt.Errorf("a queue of %q, and not of timers: %w", l.Value, errors.ErrUnsupported)
	case strings.HasPrefix(l.Name, "_timer_state/event_"):
		l.Kind = EventTimers
	case strings.HasPrefix(l.Name, "_timer_state/processing_"):
		l.Kind = ProcessingTimers
	default:
		return errors.New("its name gives no time domain for its timers")
	}
	l.Key, l.Namespace, l.Value = l.Value.Fields[0].Type, l.Value.Fields[1].Type, longType
	return nil
}

// merge takes in another subtask's description of the state.
func (s *State) merge(other *State) {
	signature := func(s *State) string { return fmt.Sprint(s.TTL, s.Key, s.Namespace, s.MapKey, s.Value) }
	s.Mixed = s.Mixed || signature(s) != signature(other)
	if s.Opaque == nil {
		s.Opaque = other.Opaque
	}
}
