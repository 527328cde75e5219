// Package codec turns keys and values into bytes and back.
//
// A codec has a name, which every checkpoint records. A state can only be declared
// again with codecs of the same names, so a name must always mean the same bytes.
// To change how values are encoded, use [Upgrade].
//
// The built-in codecs, with their names and bytes:
//
//	bool                        0 or 1
//	uint8 … uint64              big-endian; [Uint] is uint64
//	int8 … int64                the same with the sign bit flipped; [Int] is int64
//	float32, float64            IEEE 754 bits, big-endian: all flipped if negative, else the sign bit
//	string, bytes               as they are
//	time                        Unix seconds as an int64, then nanoseconds as a uint32
//	pair(A,B)                   see [PairOf]
//	struct                      see [Struct]
//	json                        package encoding/json
//	binary(NAME)                the type's own MarshalBinary
//	protobuf(MESSAGE)           see package protocodec
//
// Those up to time preserve order, as do pairs of them.
//
// Two keys are the same key when their bytes are equal. A state sees to it that these
// codecs give equal keys equal bytes and different keys different ones, or refuse
// them. So route keys with a state.Router, and not by what Append gives.
//
// A codec made from a nil codec or function is nil, and a declaration refuses it.
package codec

// Codec encodes and decodes values of one type. Several goroutines may use it at once.
type Codec[T any] interface {
	// Name identifies the encoding in checkpoints. It is not empty and never changes.
	Name() string
	// Append appends the encoding of value to dst, and keeps neither.
	Append(dst []byte, value T) ([]byte, error)
	// Decode reads exactly what one Append wrote. The result must not alias data.
	Decode(data []byte) (T, error)
}

// Ordered is implemented by a codec whose bytes may sort as its values do.
// Range calls on a map need that of its keys.
type Ordered interface {
	// PreservesOrder reports whether a smaller value always has a smaller
	// encoding, by bytes.Compare.
	PreservesOrder() bool
}

// PreservesOrder reports whether c implements [Ordered] and says so.
func PreservesOrder[T any](c Codec[T]) bool {
	ordered, ok := c.(Ordered)
	return ok && ordered.PreservesOrder()
}

// New makes a codec of the given name from two functions, which follow the rules
// of the [Codec] methods. A state refuses a key that they do not give back as it was.
func New[T any](name string, appendValue func(dst []byte, value T) ([]byte, error), decode func(data []byte) (T, error)) Codec[T] {
	if appendValue == nil || decode == nil {
		return nil
	}
	return &custom[T]{funcs[T]{name: name, appendValue: appendValue, decode: decode}}
}

type funcs[T any] struct {
	name        string
	appendValue func([]byte, T) ([]byte, error)
	decode      func([]byte) (T, error)
	ordered     bool
}

func (f *funcs[T]) Name() string                               { return f.name }
func (f *funcs[T]) Append(dst []byte, value T) ([]byte, error) { return f.appendValue(dst, value) }
func (f *funcs[T]) Decode(data []byte) (T, error)              { return f.decode(data) }
func (f *funcs[T]) PreservesOrder() bool                       { return f.ordered }
