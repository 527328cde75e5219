package segment

import (
	"encoding/binary"
	"math/bits"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	flagDelete = 1 << iota
	flagState
	flagKeySize
	flagValueSize
	flagCreate
	flagsEnd
)

// fields is what a record may inherit from the one before it in its block.
type fields struct {
	state, keySize, valueSize uint32
}

// advance moves on to the record of a change, and returns its flags and size.
func (f *fields) advance(op Op, key, value []byte) (flags byte, size int) {
	flags, size = byte(op), 1+len(key)-bytekey.HeaderSize+len(value)
	if state := uint32(bytekey.StateOf(key)); state != f.state {
		f.state, flags, size = state, flags|flagState, size+4
	}
	if n := uint32(len(key) - bytekey.HeaderSize); n != f.keySize {
		f.keySize, flags, size = n, flags|flagKeySize, size+uvarintSize(n)
	}
	if n := uint32(len(value)); op != Delete && n != f.valueSize {
		f.valueSize, flags, size = n, flags|flagValueSize, size+uvarintSize(n)
	}
	return flags, size
}

func uvarintSize(n uint32) int { return (bits.Len32(n|1) + 6) / 7 }

// put writes the record of a change to dst, and returns its size.
func (f *fields) put(dst []byte, op Op, key, value []byte) int {
	flags, size := f.advance(op, key, value)
	dst[0], dst = flags, dst[1:]
	if flags&flagState != 0 {
		binary.BigEndian.PutUint32(dst, f.state)
		dst = dst[4:]
	}
	if flags&flagKeySize != 0 {
		dst = dst[binary.PutUvarint(dst, uint64(f.keySize)):]
	}
	if flags&flagValueSize != 0 {
		dst = dst[binary.PutUvarint(dst, uint64(f.valueSize)):]
	}
	copy(dst[copy(dst, key[bytekey.HeaderSize:]):], value)
	return size
}

// parse reads the fields that follow the given flags, and returns their size.
func (f *fields) parse(flags byte, data []byte) (size int, ok bool) {
	if flags >= flagsEnd {
		return 0, false
	}
	if flags&flagState != 0 {
		if len(data) < 4 {
			return 0, false
		}
		f.state, size = binary.BigEndian.Uint32(data), 4
	}
	if flags&flagKeySize != 0 {
		value, n := binary.Uvarint(data[size:])
		if n <= 0 || value > statebackend.MaxKeySize-bytekey.HeaderSize {
			return 0, false
		}
		f.keySize, size = uint32(value), size+n
	}
	if flags&flagValueSize != 0 {
		value, n := binary.Uvarint(data[size:])
		if n <= 0 || value > statebackend.MaxValueSize {
			return 0, false
		}
		f.valueSize, size = uint32(value), size+n
	}
	return size, true
}
