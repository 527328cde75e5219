package statebackend

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// A byte key is a header and then what its shape calls for:
//
//	header  group (2 bytes, big-endian) | shape (2 bits), state (30 bits)
//	Point   header | field(user key) | field(namespace)
//	Row     header | field(user key) | field(namespace) | member
//	Queue   header | member
//
// A field is a uvarint length and that many bytes. The members of one state
// must be prefix-free, which makes all keys so.

const (
	// MaxUserKeySize limits an encoded user key, a namespace and a map key, each.
	MaxUserKeySize = 64 << 10
	// MaxUserValueSize limits an encoded value.
	MaxUserValueSize = 64 << 20
	// MaxKeySize limits a whole byte key; it has room for the parts above, escaped.
	MaxKeySize = 8 * MaxUserKeySize
	// MaxValueSize limits a stored value; it has room for a user's value and its header.
	MaxValueSize = MaxUserValueSize + 64
)

// Shape says how a state's keys are read, which decides how they are cached.
type Shape uint8

const (
	// Point keys are read one at a time: values and aggregates.
	Point Shape = iota
	// Row keys are also read in order under one user key and namespace: lists and maps.
	Row
	// Queue keys are read in order under one key group: timers.
	Queue
)

// StateID identifies a state within a key.
type StateID uint32

const shapeShift = 30

// StateIDOf derives a state's ID from its name, so that all tasks agree on it.
func StateIDOf(name string, shape Shape) StateID {
	return StateID(shape)<<shapeShift | StateID(xxh3.HashString(name)&(1<<shapeShift-1))
}

// Shape returns the shape of the state's keys.
func (id StateID) Shape() Shape { return Shape(id >> shapeShift) }

// AppendHeader appends the start of every key of a state in a key group.
// It is also the row of a Queue key.
func AppendHeader(dst []byte, group int, state StateID) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(dst, uint16(group)), uint32(state))
}

// AppendKey appends a Point key, or the row of a Row key.
func AppendKey(dst []byte, group int, state StateID, userKey, namespace []byte) []byte {
	return AppendField(AppendField(AppendHeader(dst, group, state), userKey), namespace)
}

// AppendField appends a length-prefixed field.
func AppendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}
