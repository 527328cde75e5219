package codec

import (
	"bytes"
	"encoding"
	"reflect"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// Binary returns the codec of a type that marshals itself, as in
// Binary[netip.Addr]("address"). The name stands for the type in checkpoints.
//
// Each write is read back, and refused if the result differs: by the type's Equal or
// Cmp method, or else in an exported field, or for a key in any field.
func Binary[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}](name string) Codec[T] {
	unchecked := &funcs[T]{
		name: "binary(" + name + ")",
		appendValue: func(dst []byte, value T) ([]byte, error) {
			data, err := P(&value).MarshalBinary()
			return append(dst, data...), err
		},
		decode: func(data []byte) (value T, err error) {
			// Many types keep the slice, although the interface forbids it.
			err = P(&value).UnmarshalBinary(bytes.Clone(data))
			return value, err
		},
	}
	return &binaryCodec[T]{funcs: readBack(unchecked, gotype.Comparison{}), unchecked: unchecked}
}

type binaryCodec[T any] struct {
	*funcs[T]
	unchecked *funcs[T]
}

func (c *binaryCodec[T]) ForKeys(use shape.KeyUse) (Codec[T], error) {
	if use != shape.Canonical {
		return c.unchecked, nil
	}
	return readBack(c.unchecked, gotype.Comparison{Key: true, OneForm: gotype.IsTime(reflect.TypeFor[T]())}), nil
}
