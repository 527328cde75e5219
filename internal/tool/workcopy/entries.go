package workcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// ErrDuplicate is wrapped by the error for an entry that would replace another.
var ErrDuplicate = errors.New("an earlier entry has the same key")

// Entry is one value, list element, map entry or timer, as its codecs wrote it.
// The parts that its state does not have are zero.
type Entry struct {
	State *catalog.State
	// Task holds an entry of operator state.
	Task int
	// Group is the key group of keyed state. Scan sets it, and Insert works it out.
	Group int

	Key, Namespace, MapKey []byte
	// At is when a timer fires.
	At     int64
	Header layout.Header
	Value  []byte

	// Size is the length of the stored key and value. Scan sets it.
	Size int
}

type broadcastKey struct {
	state *catalog.State
	task  int
	key   string
}

// Insert adds an entry to a state of the operator; a list grows at its end.
// It keeps none of the entry's slices.
func (o *Operator) Insert(e *Entry) error { return o.put(e, true) }

func (o *Operator) put(e *Entry, refuseDuplicate bool) error {
	err := cmp.Or(rawstate.CheckKey("key", e.Key), rawstate.CheckKey("namespace", e.Namespace), rawstate.CheckKey("map key", e.MapKey))
	if len(e.Value) > statebackend.MaxUserValueSize {
		err = rawstate.TooLarge("value", len(e.Value), statebackend.MaxUserValueSize)
	}
	if id, keyed := e.State.ID(); err == nil && keyed {
		err = o.putKeyed(id, e, refuseDuplicate)
	} else if err == nil {
		err = o.putUnkeyed(e)
	}
	if err != nil {
		return fmt.Errorf("state %q: %w", e.State.Name, err)
	}
	return nil
}

func (o *Operator) putKeyed(id statebackend.StateID, e *Entry, refuseDuplicate bool) error {
	group := statebackend.KeyGroup(e.Key, o.owner.keyGroups)
	if id.Shape() == statebackend.Queue {
		o.key = layout.AppendTimer(statebackend.AppendHeader(o.key[:0], group, id), e.At, e.Key, e.Namespace)
		return o.keyed.Backend.Put(o.key, nil)
	}
	o.key = statebackend.AppendKey(o.key[:0], group, id, e.Key, e.Namespace)
	switch e.State.Kind {
	case catalog.List:
		o.key, refuseDuplicate = layout.AppendSequence(o.key, o.sequence), false
		o.sequence++
	case catalog.Map:
		o.key = layout.AppendMapKey(o.key, e.MapKey)
	default:
	}
	if refuseDuplicate {
		if _, found, err := o.keyed.Backend.Get(o.key); err != nil || found {
			return cmp.Or(err, ErrDuplicate)
		}
	}
	o.value = append(layout.AppendHeader(rawstate.Reuse(o.value), e.Header), e.Value...)
	return o.keyed.Backend.Put(o.key, o.value)
}

func (o *Operator) putUnkeyed(e *Entry) error {
	if e.Task < 0 || e.Task >= len(o.Tasks) {
		return fmt.Errorf("there is no task %d: operator %q has parallelism %d", e.Task, o.name, len(o.Tasks))
	}
	element := append(layout.AppendHeader(nil, e.Header), e.Value...)
	if e.State.Kind == catalog.BroadcastMap {
		key := broadcastKey{e.State, e.Task, string(e.MapKey)}
		if o.broadcastKeys[key] {
			return ErrDuplicate
		} else if o.broadcastKeys == nil {
			o.broadcastKeys = map[broadcastKey]bool{}
		}
		o.broadcastKeys[key], element = true, layout.AppendBroadcast(nil, e.MapKey, element)
	}
	task := &o.Tasks[e.Task]
	task.setList(e.State.Name, append(task.lists[e.State.Name], element))
	return nil
}

// Elements counts the entries of an operator state, in all tasks.
func (o *Operator) Elements(state string) (n int) {
	for _, task := range o.Tasks {
		n += len(task.lists[state])
	}
	return n
}

// Scan visits the operator state and then the keyed state, key group by key group,
// until visit fails. A list's elements come in order. Each entry is lent for the call.
func (o *Operator) Scan(ctx context.Context, visit func(*Entry) error) error {
	var entry Entry
	for _, state := range o.states {
		for i, task := range o.Tasks {
			for _, element := range task.lists[state.Name] {
				entry = Entry{State: state, Task: i, Size: len(element)}
				if !entry.parseElement(element) {
					return o.malformed(state)
				}
				if err := visit(&entry); err != nil {
					return err
				}
			}
		}
	}
	if o.keyed == nil {
		return nil
	}
	var mapKey []byte
	return o.keyed.scan(ctx, func(key, value []byte) error {
		state := o.byID[bytekey.StateOf(key)]
		if state == nil {
			return o.named(fmt.Errorf("the key %.32x belongs to no state of the catalogue", key))
		}
		entry = Entry{State: state, Group: bytekey.GroupOf(key), Size: len(key) + len(value), MapKey: mapKey[:0]}
		if !entry.parseKeyed(key, value) {
			return o.malformed(state)
		}
		mapKey = entry.MapKey
		return visit(&entry)
	})
}

func (o *Operator) malformed(state *catalog.State) error {
	return o.named(fmt.Errorf("state %q: %w", state.Name, rawstate.ErrMalformed))
}

func (e *Entry) parseElement(element []byte) bool {
	ok := true
	if e.State.Kind == catalog.BroadcastMap {
		e.MapKey, element, ok = layout.ParseBroadcast(element)
	}
	return ok && e.parseValue(element)
}

func (e *Entry) parseKeyed(key, value []byte) (ok bool) {
	if bytekey.StateOf(key).Shape() == statebackend.Queue {
		e.At, e.Key, e.Namespace, ok = layout.ParseTimer(key[bytekey.HeaderSize:])
		return ok
	}
	var member []byte
	if e.Key, e.Namespace, member, ok = layout.ParseKey(key); ok && e.State.Kind == catalog.Map {
		e.MapKey, ok = layout.ParseMapKey(e.MapKey, member)
	}
	return ok && e.parseValue(value)
}

func (e *Entry) parseValue(value []byte) (ok bool) {
	e.Header, e.Value, ok = layout.CutHeader(value)
	return ok && int(e.Header.Version) < len(e.State.Values)
}
