package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
)

// JSON returns the codec that uses package encoding/json. Its name is "json"
// whatever T is, so fields can be added and removed freely; for any other change
// use [Upgrade]. Do not change a type that serves as a key.
func JSON[T any]() Codec[T] {
	return New("json",
		func(dst []byte, value T) ([]byte, error) {
			// By pointer, so that methods with pointer receivers are used in both directions.
			data, err := json.Marshal(&value)
			return append(dst, data...), err
		},
		func(data []byte) (value T, err error) {
			err = json.Unmarshal(data, &value)
			return value, err
		})
}

// Binary returns the codec of a type that marshals itself, as in
// Binary[netip.Addr]("address"). The name stands for the type in checkpoints.
func Binary[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}](name string) Codec[T] {
	return New("binary("+name+")",
		func(dst []byte, value T) ([]byte, error) {
			data, err := P(&value).MarshalBinary()
			return append(dst, data...), err
		},
		func(data []byte) (value T, err error) {
			// Many types keep the slice, although the interface forbids it.
			err = P(&value).UnmarshalBinary(bytes.Clone(data))
			return value, err
		})
}
