package tagged

import (
	"encoding/binary"
	"math"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// Flat encodes a struct that has only bools, numbers and strings, as most state does.
// Its loops call nothing, and the struct can stay on the stack. They give up on what is
// unusual, such as a string with escapes, which leaves that to the general way.
// A nil Flat gives up on everything.
type Flat struct {
	fields []flatField
	// strings has the offsets of those fields.
	strings []uintptr
	count   byte
}

// FlatField is a field of a Go struct.
type FlatField struct {
	ID           FieldID
	Kind         reflect.Kind
	Offset, Size uintptr
}

type flatField struct {
	// head is the ID, and room for the marker.
	head   uint32
	marker byte
	signed bool
	size   uint8
	offset uintptr
}

// maxField is the most that a field takes, besides the bytes of a string.
const maxField = 3 + 1 + 8

// NewFlat returns nil unless the fields are those of a flat struct.
func NewFlat(fields []FlatField) *Flat {
	if len(fields) > maxSmall {
		return nil
	}
	flat := &Flat{count: zero + byte(len(fields))}
	for _, f := range fields {
		field := flatField{head: uint32(f.ID) << 8, marker: zero, size: uint8(f.Size), offset: f.Offset}
		switch f.Kind {
		case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
			field.signed = true
		case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		case reflect.Bool:
			field.marker = False
		case reflect.Float32:
			field.marker = Float32
		case reflect.Float64:
			field.marker = Float64
		case reflect.String:
			field.marker, flat.strings = String, append(flat.strings, f.Offset)
		default:
			return nil
		}
		flat.fields = append(flat.fields, field)
	}
	return flat
}

// Append appends the struct at base, or reports false.
func (flat *Flat) Append(dst []byte, base unsafe.Pointer, key bool) ([]byte, bool) {
	if flat == nil {
		return nil, false
	}
	room := 2 + maxField*len(flat.fields)
	for _, offset := range flat.strings {
		room += len(*(*string)(unsafe.Add(base, offset)))
	}
	out := slices.Grow(dst, room)[:len(dst)+room]
	size := flat.put(raw{unsafe.Pointer(&out[len(dst)])}, base, key)
	return out[:len(dst)+size], size > 0
}

// put returns how much of out it has used, or 0. There must be room for maxField and any string of each field.
func (flat *Flat) put(out raw, base unsafe.Pointer, key bool) int {
	*out.byte(0), *out.byte(1) = Struct, flat.count
	at := 2
	for i := range flat.fields {
		f := &flat.fields[i]
		p := unsafe.Add(base, f.offset)
		binary.BigEndian.PutUint32(out.four(at), f.head|uint32(f.marker))
		at += 4
		switch f.marker {
		case String:
			s := *(*string)(p)
			from, to := raw{unsafe.Pointer(unsafe.StringData(s))}, raw{unsafe.Add(out.start, at)}
			if len(s) >= 8 && !copyPlain(to, from, len(s)) || len(s) < 8 && !copyShortPlain(to, s) {
				return 0
			}
			*to.byte(len(s)), at = End, at+len(s)+1
		case zero:
			n, size := LoadUint(p, uintptr(f.size)), 0
			if unused := (64 - 8*f.size) & 63; f.signed && int64(n<<unused) < 0 {
				n = uint64(int64(n<<unused) >> unused)
				size = max(1, (bits.Len64(^n)+7)>>3)
				*out.byte(at - 1) = zero - byte(size)
			} else if n > maxSmall {
				size = (bits.Len64(n) + 7) >> 3
				*out.byte(at - 1) = minPositive + byte(size-1)
			} else {
				*out.byte(at - 1) = zero + byte(n)
			}
			binary.BigEndian.PutUint64(out.eight(at), n<<((64-8*size)&63))
			at += size
		case Float64:
			x := *(*float64)(p)
			if key {
				x = KeyFloat(x)
			}
			binary.BigEndian.PutUint64(out.eight(at), OrderFloat(math.Float64bits(x)))
			at += 8
		case Float32:
			x := *(*float32)(p)
			if key {
				x = float32(KeyFloat(float64(x)))
			}
			binary.BigEndian.PutUint32(out.four(at), OrderFloat(math.Float32bits(x)))
			at += 4
		default:
			*out.byte(at - 1) += *(*byte)(p)
		}
	}
	return at
}

// Decode reads the struct that data begins with into the zero value at base, and returns its
// size. It returns 0, and leaves a part of the value, unless that has just the fields of now.
func (flat *Flat) Decode(data []byte, base unsafe.Pointer) int {
	if flat == nil || len(data) < 2 || data[0] != Struct || data[1] != flat.count {
		return 0
	}
	size := flat.read(raw{unsafe.Pointer(&data[0])}, len(data), base)
	if size == 0 || len(flat.strings) == 0 {
		return size
	}
	// The strings still lie in data, in order. Short ones share one copy.
	first, last := stringAt(base, flat.strings[0]), stringAt(base, flat.strings[len(flat.strings)-1])
	start := unsafe.StringData(*first)
	if length := distance(start, *last) + len(*last); length <= maxShared {
		shared := strings.Clone(unsafe.String(start, length))
		for _, offset := range flat.strings {
			s := stringAt(base, offset)
			*s = shared[distance(start, *s):][:len(*s)]
		}
		return size
	}
	for _, offset := range flat.strings {
		*stringAt(base, offset) = strings.Clone(*stringAt(base, offset))
	}
	return size
}

func stringAt(base unsafe.Pointer, offset uintptr) *string {
	return (*string)(unsafe.Add(base, offset))
}

// distance returns how far after start a string in the same memory begins.
func distance(start *byte, s string) int {
	return int(uintptr(unsafe.Pointer(unsafe.StringData(s))) - uintptr(unsafe.Pointer(start)))
}

// read takes data of the given length. It points the strings into that, even the empty ones.
func (flat *Flat) read(data raw, length int, base unsafe.Pointer) int {
	at := 2
	for i := range flat.fields {
		f := &flat.fields[i]
		if at+4 > length {
			return 0
		}
		head, p := binary.BigEndian.Uint32(data.four(at)), unsafe.Add(base, f.offset)
		if at += 4; head&^0xFF != f.head {
			return 0
		}
		marker := byte(head)
		switch {
		case f.marker == String && marker == String:
			start := at
			if at = data.plainEnd(at, length); at == length || *data.byte(at) != End {
				return 0
			}
			*(*string)(p), at = unsafe.String(data.byte(start), at-start), at+1
		case f.marker == zero && marker-zero <= maxSmall:
			if f.size == 1 && f.signed && marker-zero > math.MaxInt8 {
				return 0
			}
			Store(p, uintptr(f.size), uint64(marker-zero))
		case f.marker == zero && marker >= minNegative:
			n, negative, size := uint64(0), marker < zero, int(marker-minPositive)+1
			if negative {
				n, size = math.MaxUint64, int(zero-marker)
			}
			end := at + size
			if end > length {
				return 0
			}
			for ; at < end; at++ {
				n = n<<8 | uint64(*data.byte(at))
			}
			if bits := 8 * int(f.size); (negative || size >= int(f.size)) && (f.signed && !fitsInt(n, negative, bits) || !f.signed && !fitsUint(n, negative, bits)) {
				return 0
			}
			Store(p, uintptr(f.size), n)
		case f.marker == Float64 && marker == Float64 && at+8 <= length:
			*(*uint64)(p), at = UnorderFloat(binary.BigEndian.Uint64(data.eight(at))), at+8
		case f.marker == Float32 && marker == Float32 && at+4 <= length:
			*(*uint32)(p), at = UnorderFloat(binary.BigEndian.Uint32(data.four(at))), at+4
		case f.marker == False && (marker == False || marker == True):
			*(*bool)(p) = marker == True
		default:
			return 0
		}
	}
	return at
}
