package structs

import (
	"encoding/binary"
	"unsafe"

	"github.com/cairn-state/cairn/internal/format/tagged"
)

// A flat struct has only bools, numbers and strings, as most state does. It is handled
// in one loop that uses no reflection, so it can stay on the caller's stack.

// Flat reports whether the plan's type is a flat struct.
func (plan *Plan) Flat() bool { return plan.root.flat }

// AppendFlat is Append for a flat struct.
func (plan *Plan) AppendFlat(dst []byte, p unsafe.Pointer, key bool) []byte {
	return appendFlat(dst, plan.root, p, key)
}

// DecodeFlat is Decode for a flat struct that was stored with the fields that it has now.
// It reports false for other data, and perhaps for some of that, which Decode then has to read.
func (plan *Plan) DecodeFlat(data []byte, p unsafe.Pointer) bool {
	var shared string
	if plan.root.hasStrings && len(data) <= tagged.MaxShared {
		shared = string(data)
	}
	size := decodeFlat(data, shared, plan.root, p)
	return size > 0 && size == len(data)
}

func appendFlat(dst []byte, n *node, base unsafe.Pointer, key bool) []byte {
	dst = append(dst, n.start[0], n.start[1])
	for i := range n.fields {
		f := &n.fields[i]
		dst = tagged.AppendID(dst, f.id)
		switch p := unsafe.Add(base, f.offset); f.op {
		case opString:
			dst = tagged.AppendString(dst, *(*string)(p))
		case opInt:
			dst = tagged.AppendInt(dst, loadInt(p, f.size))
		case opUint:
			dst = tagged.AppendUint(dst, load(p, f.size))
		case opFloat64:
			dst = tagged.AppendFloat64(dst, float(*(*float64)(p), key))
		case opFloat32:
			dst = tagged.AppendFloat32(dst, float(*(*float32)(p), key))
		default:
			dst = tagged.AppendBool(dst, *(*bool)(p))
		}
	}
	return dst
}

// decodeFlat returns the size of the struct that data begins with, or 0. Shared is empty, or a copy of data.
func decodeFlat(data []byte, shared string, n *node, base unsafe.Pointer) (at int) {
	if len(data) < 2 || [2]byte(data) != n.start {
		return 0
	}
	at = 2
	for i := range n.fields {
		f, rest := &n.fields[i], data[at:]
		if len(rest) < 4 || tagged.FieldID(binary.BigEndian.Uint32(rest)>>8) != f.id {
			return 0
		}
		at, rest = at+3, rest[3:]
		var size int
		switch p := unsafe.Add(base, f.offset); f.op {
		case opString:
			if size = tagged.CutPlainString(rest); size > 2 && shared != "" {
				*(*string)(p) = shared[at+1 : at+size-1]
			} else if size > 2 {
				*(*string)(p) = string(rest[1 : size-1])
			}
		case opInt, opUint:
			number, negative, length := tagged.CutInteger(rest)
			if bits := 8 * int(f.size); f.op == opInt && tagged.FitsInt(number, negative, bits) || f.op == opUint && tagged.FitsUint(number, negative, bits) {
				store(p, f.size, number)
				size = length
			}
		case opFloat64:
			*(*float64)(p), size = tagged.CutFloat64(rest)
		case opFloat32:
			*(*float32)(p), size = tagged.CutFloat32(rest)
		default:
			if *(*bool)(p) = rest[0] == tagged.True; rest[0] == tagged.True || rest[0] == tagged.False {
				size = 1
			}
		}
		if size == 0 {
			return 0
		}
		at += size
	}
	return at
}
