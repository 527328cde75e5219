package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// The codecs of integers. Int and Uint take 64 bits on every platform.
var (
	Int    Codec[int]    = integer64[int]{integer[int]{"int64", 1 << 63}}
	Int8   Codec[int8]   = integer[int8]{"int8", 1 << 7}
	Int16  Codec[int16]  = integer[int16]{"int16", 1 << 15}
	Int32  Codec[int32]  = integer[int32]{"int32", 1 << 31}
	Int64  Codec[int64]  = integer64[int64]{integer[int64]{"int64", 1 << 63}}
	Uint   Codec[uint]   = integer64[uint]{integer[uint]{"uint64", 0}}
	Uint8  Codec[uint8]  = integer[uint8]{"uint8", 0}
	Uint16 Codec[uint16] = integer[uint16]{"uint16", 0}
	Uint32 Codec[uint32] = integer[uint32]{"uint32", 0}
	Uint64 Codec[uint64] = integer64[uint64]{integer[uint64]{"uint64", 0}}
)

// The codecs of floating-point numbers keep every bit of a value. As a key -0 is 0,
// and all NaNs are one, which sorts last.
var (
	Float32 = float("float32", Uint32, math.Float32bits, math.Float32frombits)
	Float64 = float("float64", Uint64, math.Float64bits, math.Float64frombits)
)

func float[F float32 | float64, U uint32 | uint64](name string, stored Codec[U], bits func(F) U, fromBits func(U) F) Codec[F] {
	from := func(u U) (F, bool) { return fromBits(tagged.UnorderFloat(u)), true }
	return &floats[F]{
		funcs: convert(name, stored, func(f F) U { return tagged.OrderFloat(bits(f)) }, from),
		keys:  convert(name, stored, func(f F) U { return tagged.OrderFloat(bits(F(tagged.KeyFloat(float64(f))))) }, from),
	}
}

type floats[F any] struct {
	*funcs[F]
	keys Codec[F]
}

func (f *floats[F]) ForKeys(use shape.KeyUse) (Codec[F], error) {
	if use == shape.Verbatim {
		return f, nil
	}
	return f.keys, nil
}

// Bool sorts false before true.
var Bool Codec[bool] = convert("bool", Uint8,
	func(b bool) uint8 {
		if b {
			return 1
		}
		return 0
	},
	func(n uint8) (bool, bool) { return n == 1, n <= 1 })

// String takes any bytes, valid UTF-8 or not.
var String Codec[string] = text{}

// Bytes does not tell nil from empty.
var Bytes Codec[[]byte] = &funcs[[]byte]{
	name:        "bytes",
	appendValue: func(dst, value []byte) ([]byte, error) { return append(dst, value...), nil },
	decode:      func(data []byte) ([]byte, error) { return bytes.Clone(data), nil },
	ordered:     true,
}

// Time keeps the instant, to the nanosecond, and decodes it in UTC. So equal
// instants in different zones are one key.
var Time Codec[time.Time] = convert("time", PairOf(Int64, Uint32),
	func(t time.Time) Pair[int64, uint32] { return Pair[int64, uint32]{t.Unix(), uint32(t.Nanosecond())} },
	func(p Pair[int64, uint32]) (time.Time, bool) {
		return time.Unix(p.First, int64(p.Second)).UTC(), p.Second < uint32(time.Second)
	})

// fixedSizes has the built-in codecs whose encodings are all of one size. It goes
// by name so that the name of a pair is enough to tell its bytes.
var fixedSizes = map[string]int{
	"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "float32": 4,
	"int64": 8, "uint64": 8, "float64": 8, "time": 12,
}

type text struct{}

func (text) Name() string                                    { return "string" }
func (text) Append(dst []byte, value string) ([]byte, error) { return append(dst, value...), nil }
func (text) Decode(data []byte) (string, error)              { return string(data), nil }
func (text) PreservesOrder() bool                            { return true }

type anyInteger interface {
	int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64
}

type integer[T anyInteger] struct {
	name string
	// signBit is 0 for an unsigned type.
	signBit uint64
}

func (c integer[T]) Name() string         { return c.name }
func (c integer[T]) PreservesOrder() bool { return true }

func (c integer[T]) Append(dst []byte, value T) ([]byte, error) {
	var wide [8]byte
	binary.BigEndian.PutUint64(wide[:], uint64(value)^c.signBit)
	return append(dst, wide[8-unsafe.Sizeof(value):]...), nil
}

func (c integer[T]) Decode(data []byte) (value T, err error) {
	if size := int(unsafe.Sizeof(value)); len(data) != size {
		return 0, wrongSize(c.name, len(data), size)
	}
	var bits uint64
	for _, b := range data {
		bits = bits<<8 | uint64(b)
	}
	return T(bits ^ c.signBit), nil
}

// integer64 is 64 bits wide, whatever the size of T.
type integer64[T anyInteger] struct{ integer[T] }

func (c integer64[T]) Append(dst []byte, value T) ([]byte, error) {
	return binary.BigEndian.AppendUint64(dst, uint64(value)^c.signBit), nil
}

func (c integer64[T]) Decode(data []byte) (T, error) {
	if len(data) != 8 {
		return 0, wrongSize(c.name, len(data), 8)
	}
	bits := binary.BigEndian.Uint64(data) ^ c.signBit
	if uint64(T(bits)) != bits {
		return 0, fmt.Errorf("a stored %s does not fit this platform's %T", c.name, T(0))
	}
	return T(bits), nil
}

func wrongSize(name string, got, want int) error {
	return fmt.Errorf("%s takes %d bytes, not %d", name, want, got)
}

// convert makes an ordered codec of T that stores a U. From reports false for a U that no T gives.
func convert[T, U any](name string, stored Codec[U], to func(T) U, from func(U) (T, bool)) *funcs[T] {
	decode := func(data []byte) (zero T, err error) {
		u, err := stored.Decode(data)
		if err != nil {
			return zero, fmt.Errorf("not a %s: %w", name, err)
		}
		if value, ok := from(u); ok {
			return value, nil
		}
		return zero, fmt.Errorf("not a %s: %x", name, data)
	}
	appendValue := func(dst []byte, value T) ([]byte, error) { return stored.Append(dst, to(value)) }
	return &funcs[T]{name: name, appendValue: appendValue, decode: decode, ordered: true}
}
