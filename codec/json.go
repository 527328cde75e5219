package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// JSON returns the codec that uses package encoding/json. [Struct] is many times
// faster and keeps more; use this one for a type that is made for JSON.
//
// A write refuses what JSON would not give back: an unexported field that is not zero,
// a string that is not UTF-8, an int in an interface. A field of a value that need not
// be kept takes the tag `json:"-"`. A key is also refused if an equal one has other
// bytes, as do -0 and a time that is not in UTC.
//
// T may change as it may under Struct. A renamed field keeps its stored name by its json tag.
func JSON[T any]() Codec[T] {
	c := &jsonCodec[T]{}
	if c.traits, c.err = gotype.StudyJSON(reflect.TypeFor[T]()); c.err != nil {
		c.err = fmt.Errorf("codec.JSON cannot store %v: %w", reflect.TypeFor[T](), c.err)
	}
	c.funcs = c.checked(gotype.Comparison{JSON: true})
	return c
}

type jsonCodec[T any] struct {
	*funcs[T]
	traits gotype.JSONTraits
	// err is why T cannot be stored.
	err error
}

// replacement is what package json writes for a byte that is not UTF-8.
var replacement = []byte(`\ufffd`)

// checked reads back whatever may have lost something.
func (c *jsonCodec[T]) checked(comparison gotype.Comparison) *funcs[T] {
	unchecked := &funcs[T]{
		name: "json",
		appendValue: func(dst []byte, value T) ([]byte, error) {
			if c.err != nil {
				return nil, c.err
			}
			// By pointer, so that methods with pointer receivers are used in both directions.
			data, err := json.Marshal(&value)
			return append(dst, data...), err
		},
		decode: func(data []byte) (value T, err error) {
			err = json.Unmarshal(data, &value)
			return value, err
		},
	}
	checked := readBack(unchecked, comparison)
	if c.traits.MayLose || comparison.OneForm && c.traits.TwoForms {
		return checked
	}
	return &funcs[T]{name: "json", decode: unchecked.decode, appendValue: func(dst []byte, value T) ([]byte, error) {
		out, err := unchecked.appendValue(dst, value)
		if err == nil && bytes.Contains(out[len(dst):], replacement) {
			return checked.appendValue(dst, value)
		}
		return out, err
	}}
}

func (c *jsonCodec[T]) Shape() (*shape.Type, error) { return c.traits.Shape, c.err }

func (c *jsonCodec[T]) ForKeys(use shape.KeyUse) (Codec[T], error) {
	if use != shape.Canonical {
		return c.checked(gotype.Comparison{JSON: true, Key: true, AnyText: true}), c.err
	}
	if c.err == nil && c.traits.Hidden != nil {
		return nil, fmt.Errorf("%v cannot be a key under codec.JSON: %w", reflect.TypeFor[T](), c.traits.Hidden)
	}
	return c.checked(gotype.Comparison{JSON: true, Key: true, OneForm: true}), c.err
}
