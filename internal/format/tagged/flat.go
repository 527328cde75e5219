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
	size := flat.put(out[len(dst):], base, key)
	return out[:len(dst)+size], size > 0
}

// put returns how much of out it has used, or 0.
func (flat *Flat) put(out []byte, base unsafe.Pointer, key bool) (at int) {
	out[0], out[1], at = Struct, flat.count, 2
	for i := range flat.fields {
		f := &flat.fields[i]
		p, field := unsafe.Add(base, f.offset), (*[maxField]byte)(out[at:])
		binary.BigEndian.PutUint32(field[:], f.head|uint32(f.marker))
		at += 4
		switch f.marker {
		case String:
			s := unsafe.Slice(unsafe.StringData(*(*string)(p)), len(*(*string)(p)))
			if len(s) >= 8 && !copyPlain(out[at:], s) || len(s) < 8 && !copyShortPlain(out[at:], s) {
				return 0
			}
			out[at+len(s)], at = End, at+len(s)+1
		case zero:
			n, size := LoadUint(p, uintptr(f.size)), 0
			if unused := (64 - 8*f.size) & 63; f.signed && int64(n<<unused) < 0 {
				n = uint64(int64(n<<unused) >> unused)
				size = max(1, (bits.Len64(^n)+7)>>3)
				field[3] = zero - byte(size)
			} else if n > maxSmall {
				size = (bits.Len64(n) + 7) >> 3
				field[3] = minPositive + byte(size-1)
			} else {
				field[3] = zero + byte(n)
			}
			binary.BigEndian.PutUint64(field[4:], n<<((64-8*size)&63))
			at += size
		case Float64:
			x := *(*float64)(p)
			if key {
				x = KeyFloat(x)
			}
			binary.BigEndian.PutUint64(field[4:], OrderFloat(math.Float64bits(x)))
			at += 8
		case Float32:
			x := *(*float32)(p)
			if key {
				x = float32(KeyFloat(float64(x)))
			}
			binary.BigEndian.PutUint32(field[4:], OrderFloat(math.Float32bits(x)))
			at += 4
		default:
			field[3] += *(*byte)(p)
		}
	}
	return at
}

// copyPlain copies a string of eight bytes or more, and reports whether it needs no escape.
// It leaves the others to copyShortPlain, so that the compiler inlines both.
func copyPlain(dst, src []byte) bool {
	var found uint64
	for i, last := 0, len(src)-8; ; i = min(i+8, last) {
		word := binary.LittleEndian.Uint64(src[i : i+8])
		binary.LittleEndian.PutUint64(dst[i:i+8], word)
		if found |= special(word); i == last {
			return found == 0
		}
	}
}

func copyShortPlain(dst, src []byte) bool {
	for i, b := range src {
		if dst[i] = b; b <= escape {
			return false
		}
	}
	return true
}

// Decode reads the struct that data begins with into the zero value at base, and returns its
// size. It returns 0, and leaves a part of the value, unless that has just the fields of now.
func (flat *Flat) Decode(data []byte, base unsafe.Pointer) int {
	if flat == nil || len(data) < 2 || data[0] != Struct || data[1] != flat.count {
		return 0
	}
	size := flat.read(data, base)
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

// read points the strings into data, even the empty ones.
func (flat *Flat) read(data []byte, base unsafe.Pointer) int {
	at := 2
	for i := range flat.fields {
		f := &flat.fields[i]
		if at+4 > len(data) {
			return 0
		}
		head := binary.BigEndian.Uint32(data[at : at+4 : len(data)])
		p, marker := unsafe.Add(base, f.offset), byte(head)
		if at += 4; head&^0xFF != f.head {
			return 0
		}
		switch {
		case f.marker == String && marker == String:
			size := plainLength(data[at:len(data):len(data)])
			if at+size == len(data) || data[at+size] != End {
				return 0
			}
			*(*string)(p), at = unsafe.String(&data[at], size), at+size+1
		case f.marker == zero && marker >= minNegative:
			n, negative, end := uint64(marker-zero), marker < zero, at
			if marker >= minPositive {
				n, end = 0, at+int(marker-minPositive)+1
			} else if negative {
				n, end = math.MaxUint64, at+int(zero-marker)
			}
			if end > len(data) {
				return 0
			}
			for ; at < end; at++ {
				n = n<<8 | uint64(data[at])
			}
			if bits := 8 * int(f.size); f.signed && !fitsInt(n, negative, bits) || !f.signed && !fitsUint(n, negative, bits) {
				return 0
			}
			Store(p, uintptr(f.size), n)
		case f.marker == Float64 && marker == Float64 && at+8 <= len(data):
			*(*uint64)(p), at = UnorderFloat(binary.BigEndian.Uint64(data[at:at+8:len(data)])), at+8
		case f.marker == Float32 && marker == Float32 && at+4 <= len(data):
			*(*uint32)(p), at = UnorderFloat(binary.BigEndian.Uint32(data[at:at+4:len(data)])), at+4
		case f.marker == False && (marker == False || marker == True):
			*(*bool)(p) = marker == True
		default:
			return 0
		}
	}
	return at
}

// LoadUint returns the unsigned integer of so many bytes at p.
func LoadUint(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	}
	return uint64(*(*uint8)(p))
}

// LoadInt returns the signed integer of so many bytes at p.
func LoadInt(p unsafe.Pointer, size uintptr) int64 {
	unused := (64 - 8*size) & 63
	return int64(LoadUint(p, size)<<unused) >> unused
}

// Store sets the integer of so many bytes at p.
func Store(p unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 8:
		*(*uint64)(p) = n
	case 4:
		*(*uint32)(p) = uint32(n)
	case 2:
		*(*uint16)(p) = uint16(n)
	default:
		*(*uint8)(p) = uint8(n)
	}
}
