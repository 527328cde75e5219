package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// JSON returns the codec that uses package encoding/json. Its name is "json"
// whatever T is, so fields can be added and removed freely; for any other change
// use [Upgrade]. Do not change a type that serves as a key.
//
// It keeps only what encoding/json does: exported fields, and strings of valid
// UTF-8. If T is a struct whose fields are all unexported, encoding it is an error.
func JSON[T any]() Codec[T] {
	opaque := opaqueToJSON(reflect.TypeFor[T]())
	return New("json",
		func(dst []byte, value T) ([]byte, error) {
			if opaque {
				return nil, fmt.Errorf("%T has no exported field, so JSON would keep nothing of it", value)
			}
			// By pointer, so that methods with pointer receivers are used in both directions.
			data, err := json.Marshal(&value)
			return append(dst, data...), err
		},
		func(data []byte) (value T, err error) {
			err = json.Unmarshal(data, &value)
			return value, err
		})
}

// opaqueToJSON reports whether t holds data, all of which encoding/json leaves out.
func opaqueToJSON(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.Size() == 0 {
		return false
	}
	pointer := reflect.PointerTo(t)
	return !pointer.Implements(reflect.TypeFor[json.Marshaler]()) &&
		!pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) &&
		!slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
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
