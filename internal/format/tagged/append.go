// Package tagged is the encoding of codec.Struct; docs/formats.md has the bytes.
//
// Every value begins with a marker and ends by itself, so a reader can pass over
// a field that it does not know. Values of one type sort as their bytes do.
package tagged

import (
	"encoding/binary"
	"math"
	"math/bits"
	"time"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// The markers. Those from minNegative on begin integers.
const (
	End byte = iota // of a list or a map
	Nil
	False
	True
	String // also bytes, and what a type's own method gave
	Float32
	Float64
	Time
	List
	Map
	Struct
	Pointer

	minNegative = 0x10 // 8 bytes follow; each marker after it has one fewer
	zero        = 0x18 // the integers up to maxSmall are markers by themselves
	minPositive = 0xF8 // 1 byte follows; each marker after it has one more
	maxSmall    = minPositive - zero - 1
)

// MaxDepth limits the nesting of lists, maps, structs and pointers.
const MaxDepth = 10_000

// escape comes before 1 for a zero byte in a string, and before 2 for itself.
const escape = 1

// FieldID stands for a field's name: 24 bits of its hash.
type FieldID uint32

// IDOf returns the ID of the field with that stored name.
func IDOf(name string) FieldID { return FieldID(xxh3.HashString(name) >> 40) }

// AppendStruct begins a struct. So many fields follow, each an ID and a value.
func AppendStruct(dst []byte, fields int) []byte {
	return AppendUint(append(dst, Struct), uint64(fields))
}

// AppendID begins a field.
func AppendID(dst []byte, id FieldID) []byte {
	return append(dst, byte(id>>16), byte(id>>8), byte(id))
}

// AppendBool appends b.
func AppendBool(dst []byte, b bool) []byte {
	if b {
		return append(dst, True)
	}
	return append(dst, False)
}

// AppendUint appends n. Integers of all widths and signs have one encoding.
func AppendUint(dst []byte, n uint64) []byte {
	if n <= maxSmall {
		return append(dst, zero+byte(n))
	}
	size := (bits.Len64(n) + 7) / 8
	return appendLow(append(dst, minPositive+byte(size-1)), n, size)
}

// AppendInt appends n.
func AppendInt(dst []byte, n int64) []byte {
	if n >= 0 {
		return AppendUint(dst, uint64(n))
	}
	size := max(1, (bits.Len64(uint64(^n))+7)/8)
	return appendLow(append(dst, zero-byte(size)), uint64(n), size)
}

func appendLow(dst []byte, n uint64, size int) []byte {
	return binary.BigEndian.AppendUint64(dst, n<<(64-8*size))[:len(dst)+size]
}

// AppendFloat32 appends every bit of f.
func AppendFloat32(dst []byte, f float32) []byte {
	return binary.BigEndian.AppendUint32(append(dst, Float32), OrderFloat(math.Float32bits(f)))
}

// AppendFloat64 appends every bit of f.
func AppendFloat64(dst []byte, f float64) []byte {
	return binary.BigEndian.AppendUint64(append(dst, Float64), OrderFloat(math.Float64bits(f)))
}

// OrderFloat turns the bits of a float into an integer that sorts as the float does.
func OrderFloat[U uint32 | uint64](bits U) U {
	if sign := ^(^U(0) >> 1); bits&sign == 0 {
		return bits | sign
	}
	return ^bits
}

// UnorderFloat undoes OrderFloat.
func UnorderFloat[U uint32 | uint64](bits U) U {
	if sign := ^(^U(0) >> 1); bits&sign != 0 {
		return bits &^ sign
	}
	return ^bits
}

// QuietNaN has the bits of the NaN that arithmetic gives in Java, and in Go on arm64.
var QuietNaN = math.Float64frombits(0x7FF8 << 48)

// KeyFloat returns the float that stands for f in a key: there is one zero, and one NaN.
func KeyFloat(f float64) float64 {
	if math.IsNaN(f) {
		return QuietNaN
	}
	if f == 0 {
		return 0
	}
	return f
}

// AppendString appends s, which may have any bytes.
func AppendString(dst []byte, s string) []byte {
	return AppendBytes(dst, unsafe.Slice(unsafe.StringData(s), len(s)))
}

// AppendBytes appends data as a string.
func AppendBytes(dst, data []byte) []byte {
	dst = append(dst, String)
	for {
		plain := plainLength(data)
		if dst = append(dst, data[:plain]...); plain == len(data) {
			return append(dst, End)
		}
		for data = data[plain:]; len(data) > 0 && data[0] <= escape; data = data[1:] {
			dst = append(dst, escape, data[0]+1)
		}
	}
}

// Instant is a time as it is stored.
type Instant struct {
	// UTC is the time itself.
	UTC time.Time
	// Zoned is false for a time in UTC, which has no Offset or Zone.
	Zoned bool
	// Offset is in seconds east of UTC.
	Offset int
	// Zone is the location's name. It is empty for the machine's own.
	Zone string
}

// AppendTime appends t.
func AppendTime(dst []byte, t Instant) []byte {
	dst = AppendInt(AppendInt(append(dst, Time), t.UTC.Unix()), int64(t.UTC.Nanosecond()))
	if !t.Zoned {
		return append(dst, Nil)
	}
	return AppendString(AppendInt(dst, int64(t.Offset)), t.Zone)
}
