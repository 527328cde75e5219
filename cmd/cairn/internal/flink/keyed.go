package flink

import (
	"bytes"
	"fmt"
	"math"
)

const (
	endOfGroup = 0xFFFF
	// lastOfState, in a key's first byte, says that a state ID follows the entry.
	lastOfState   = 0x80
	listSeparator = ','
	// maxNarrowGroups is the most key groups that take one byte in a key.
	maxNarrowGroups = 128
)

func (s *scanner) keyedStream() error {
	for i, offset := range s.handle.groups {
		if offset == 0 {
			continue
		}
		s.open(offset)
		group := s.handle.firstGroup + i
		if err := s.keyGroup(group); err != nil {
			return fmt.Errorf("key group %d: %w", group, err)
		}
	}
	return nil
}

func (s *scanner) keyGroup(group int) error {
	states := s.handle.header.states
	for id := s.u16(); id != endOfGroup && s.err == nil; id = s.u16() {
		if id >= len(states) {
			return fmt.Errorf("state ID %d is not in the header", id)
		}
		for last := false; !last; {
			if last = s.keyedEntry(states[id], group, s.wanted[id]); s.err != nil {
				return fmt.Errorf("state %q: %w", states[id].Name, s.err)
			}
		}
	}
	s.expectEnd()
	return s.err
}

// keyedEntry reads a key and its value, and reports whether they end a run of their state.
func (s *scanner) keyedEntry(state *layout, group int, wanted bool) (last bool) {
	s.key = append(s.key[:0], s.take(s.count(1))...)
	if len(s.key) > 0 {
		last = s.key[0]&lastOfState != 0
		s.key[0] &^= lastOfState
	}
	key, prefix := sliceDecoder(s.key, s.limit), 1
	if s.owner.MaxParallelism > maxNarrowGroups {
		prefix = 2
	}
	if stored := int(key.unsigned(prefix)); stored != group {
		key.failf("a key belongs to group %d", stored)
	}
	if wanted {
		s.entry = Entry{State: state.shared, Subtask: s.subtask, KeyGroup: group}
		key.compositeKey(state, &s.entry)
	}
	s.fail(key.err)
	s.blob(func() {
		if wanted {
			s.keyedValue(state)
		}
	})
	return last
}

func (s *scanner) keyedValue(state *layout) {
	switch {
	case state.Kind == ListState:
		s.listElements(state)
	case state.Kind.IsTimers():
		s.emitLast()
	case state.Kind == MapState && s.bool():
		// Some backends write more after the flag of a null; it means nothing.
		s.skipRest()
		s.emit()
	default:
		s.readValue(state)
		s.emitLast()
	}
}

// listElements emits each element as it is read, so a list may be of any length.
func (s *scanner) listElements(state *layout) {
	for index := 0; s.left > 0 && s.err == nil; index++ {
		if index > 0 && s.u8() != listSeparator {
			s.failf("list element %d does not follow a separator", index)
		}
		s.readValue(state)
		s.entry.Index, s.entry.Unsplit = index, s.entry.Value.IsOpaque()
		s.emit()
	}
}

// compositeKey decodes what follows the key group in a stored key.
func (d *decoder) compositeKey(state *layout, e *Entry) {
	if state.Kind.IsTimers() {
		e.Value = Value{Type: longType, Int: d.i64() ^ math.MinInt64}
	}
	e.Key = d.keyPart(state.Key, state.suffixed)
	if e.Key.IsOpaque() {
		// A namespace of fixed length can still be found from the end.
		size := state.Namespace.fixedSize()
		if state.MapKey != nil || size == 0 || size > len(e.Key.Bytes) {
			e.Namespace = hiddenBy(e.Key, state.Namespace)
			e.MapKey = hiddenBy(e.Key, state.MapKey)
			return
		}
		split := len(e.Key.Bytes) - size
		*d = sliceDecoder(e.Key.Bytes[split:], d.limit)
		e.Key.Bytes = bytes.Clone(e.Key.Bytes[:split])
	}
	e.Namespace = d.keyPart(state.Namespace, state.suffixed)
	if e.Namespace.IsOpaque() {
		e.MapKey = hiddenBy(e.Namespace, state.MapKey)
	} else if state.MapKey != nil {
		e.MapKey = d.keyPart(state.MapKey, false)
	}
	d.expectEnd()
}

// hiddenBy stands in for a part of type t that follows an opaque one.
func hiddenBy(opaque Value, t *Type) Value {
	if t == nil || t.Kind == Void || t.Kind == GlobalWindow {
		return Value{}
	}
	return Value{Type: opaque.Type}
}

// keyPart reads a value and, if suffixed, its length: little-endian, in as few bytes as hold it.
func (d *decoder) keyPart(t *Type, suffixed bool) Value {
	value, raw := d.wholeValue(t, true)
	if suffixed && !value.IsOpaque() {
		for size := len(raw); size > 0; size >>= 8 {
			if d.u8() != size&0xFF {
				d.failf("a key or namespace of %d bytes is followed by another length", len(raw))
			}
		}
	}
	return value
}
