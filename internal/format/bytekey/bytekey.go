// Package bytekey takes apart the keys that package statebackend lays out.
package bytekey

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/statebackend"
)

// HeaderSize is the length of the key group and state ID that begin every key.
const HeaderSize = 6

// CutField splits the field at the start of b from the rest. Both alias b.
func CutField(b []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil, false
	}
	return b[n : n+int(size)], b[n+int(size):], true
}

// GroupOf returns the key group of a key at least HeaderSize long.
func GroupOf(key []byte) int { return int(binary.BigEndian.Uint16(key)) }

// StateOf returns the state of a key at least HeaderSize long.
func StateOf(key []byte) statebackend.StateID {
	return statebackend.StateID(binary.BigEndian.Uint32(key[2:]))
}

// RowSize returns how much of key comes before its member: all of a Point key.
// It reports false for a malformed key.
func RowSize(key []byte) (int, bool) {
	if len(key) < HeaderSize {
		return 0, false
	}
	shape := StateOf(key).Shape()
	if shape == statebackend.Queue {
		return HeaderSize, true
	}
	_, rest, ok := CutField(key[HeaderSize:])
	if ok {
		_, rest, ok = CutField(rest)
	}
	return len(key) - len(rest), ok && (shape == statebackend.Row || shape == statebackend.Point && len(rest) == 0)
}

// PrefixEnd changes the start of a key into the lowest key above all that begin with it.
// There is one, since no key group starts with 0xFF.
func PrefixEnd(prefix []byte) []byte {
	for prefix[len(prefix)-1] == 0xFF {
		prefix = prefix[:len(prefix)-1]
	}
	prefix[len(prefix)-1]++
	return prefix
}
