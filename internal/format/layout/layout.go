// Package layout is the bytes of each kind of state. The start of a key, up to
// its member, is laid out by package statebackend; the rest is here.
//
//	kind                          shape  member                                 stored
//	value, reducing, aggregating  Point  none                                   value
//	list                          Row    sequence (8)                           value
//	map                           Row    ordered(map key)                       value
//	timers                        Queue  time (8) | field(key) | field(space)   nothing
//
//	kind                          element of a taskstate.List
//	split list, cell, union list  value
//	broadcast map                 field(map key) | value, in ascending order of map key
//
//	value    clock (2 bits), version (6 bits) | timestamp (8, unless the clock is 0) | payload
//	ordered  one or more of: 8 bytes of data, padded with zeros | how many count, or 9 if more follow
//
// Numbers are big-endian. Times are Unix milliseconds; that of a timer has its
// sign bit flipped, so that bytes sort as times do. A field is a uvarint length
// and that many bytes. Keys, namespaces ("space"), map keys and payloads are what
// their codecs wrote, and a state without namespaces has an empty one.
//
// The version of a value is an index into the value codecs that the catalogue
// lists for its state. Its timestamp is when it was last written or refreshed.
// Sequences rise along a list, with gaps, and are below taskstate.Unkeyed.Sequence.
// The group of every entry, timers included, is statebackend.KeyGroup of its key.
package layout

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// Clock says by which time a value was stamped.
type Clock uint8

// The clocks. A value with NoClock has no timestamp.
const (
	NoClock Clock = iota
	ProcessingTime
	EventTime
)

const (
	versionBits = 6
	// MaxVersions limits the versions of one state's values.
	MaxVersions = 1 << versionBits

	numberSize = 8
	signBit    = 1 << 63
)

// Header is what precedes the payload of a value.
type Header struct {
	// Version is below MaxVersions.
	Version   uint8
	Clock     Clock
	Timestamp int64
}

// AppendHeader appends the start of a value; its payload follows.
func AppendHeader(dst []byte, header Header) []byte {
	dst = append(dst, byte(header.Clock)<<versionBits|header.Version)
	if header.Clock == NoClock {
		return dst
	}
	return binary.BigEndian.AppendUint64(dst, uint64(header.Timestamp))
}

// CutHeader splits a value. The payload aliases it.
func CutHeader(value []byte) (header Header, payload []byte, ok bool) {
	if len(value) == 0 {
		return Header{}, nil, false
	}
	header = Header{Version: value[0] % MaxVersions, Clock: Clock(value[0] >> versionBits)}
	if header.Clock == NoClock {
		return header, value[1:], true
	}
	if header.Clock > EventTime || len(value) <= numberSize {
		return Header{}, nil, false
	}
	header.Timestamp = int64(binary.BigEndian.Uint64(value[1:]))
	return header, value[1+numberSize:], true
}

// AppendSequence appends the member of a list element.
func AppendSequence(dst []byte, sequence uint64) []byte {
	return binary.BigEndian.AppendUint64(dst, sequence)
}

// AppendMapKey appends the member of a map entry.
func AppendMapKey(dst, mapKey []byte) []byte { return AppendOrdered(dst, mapKey) }

// ParseMapKey reads the member of a map entry, and appends its map key to dst.
func ParseMapKey(dst, member []byte) (mapKey []byte, ok bool) {
	mapKey, rest, ok := CutOrdered(dst, member)
	return mapKey, ok && len(rest) == 0
}

// AppendTimer appends the member of a timer.
func AppendTimer(dst []byte, at int64, key, namespace []byte) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(at)^signBit)
	return statebackend.AppendField(statebackend.AppendField(dst, key), namespace)
}

// MinTimerSize is the size of the shortest member of a timer: a time and two empty fields.
const MinTimerSize = numberSize + 2

// TimerTime returns the time in a member at least MinTimerSize long.
func TimerTime(member []byte) int64 { return int64(binary.BigEndian.Uint64(member) ^ signBit) }

// ParseTimer reads the member of a timer. The results alias it.
func ParseTimer(member []byte) (at int64, key, namespace []byte, ok bool) {
	if len(member) < numberSize {
		return 0, nil, nil, false
	}
	key, namespace, rest, ok := cutKey(member[numberSize:])
	return TimerTime(member), key, namespace, ok && len(rest) == 0
}

// ParseKey splits a whole Point or Row key. The results alias it.
func ParseKey(whole []byte) (key, namespace, member []byte, ok bool) {
	if len(whole) < bytekey.HeaderSize {
		return nil, nil, nil, false
	}
	return cutKey(whole[bytekey.HeaderSize:])
}

func cutKey(b []byte) (key, namespace, rest []byte, ok bool) {
	if key, rest, ok = bytekey.CutField(b); ok {
		namespace, rest, ok = bytekey.CutField(rest)
	}
	return key, namespace, rest, ok
}

// AppendBroadcast appends an element of a broadcast map. The value has its header.
func AppendBroadcast(dst, mapKey, value []byte) []byte {
	return append(statebackend.AppendField(dst, mapKey), value...)
}

// ParseBroadcast splits an element of a broadcast map. The results alias it.
func ParseBroadcast(element []byte) (mapKey, value []byte, ok bool) {
	return bytekey.CutField(element)
}
