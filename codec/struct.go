package codec

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/cairn-state/cairn/codec/internal/structs"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// Struct returns the binary codec of T, which is usually a struct. It stores every
// field, exported or not: numbers, strings, times with their zones, and structs,
// pointers, slices, arrays and maps of those. Any other type with methods to marshal
// and unmarshal itself (Binary, Text, Gob or JSON) is stored by them.
//
// A declaration refuses a T that holds an interface, a function, a channel or a
// lock, and a write refuses a cyclic value. Pointers that shared a target get one each.
//
// In a value, fields may be added, removed, reordered and widened from one run to
// the next. A tag adjusts a field:
//
//	Cents int64 `cairn:"Balance"` // is stored under its former name
//	Score int64 `cairn:",new"`    // is not the removed field that it looks like
//	cache *Tree `cairn:"-"`       // is not stored
//
// The type of a key cannot change. In a key -0 is 0, all NaNs are one, a time is its
// instant, a nil slice or map is an empty one, and a pointer is what it points to.
// Keys sort by their first field, then by the second and so on, unless T holds a map
// or a type that marshals itself.
func Struct[T any]() Codec[T] {
	c := &structCodec[T]{values: &sync.Pool{New: func() any { return new(T) }}}
	if c.plan, c.err = structs.PlanOf(reflect.TypeFor[T]()); c.err != nil {
		c.err = fmt.Errorf("codec.Struct cannot store %v: %w", reflect.TypeFor[T](), c.err)
	} else {
		c.flat = c.plan.Flat()
	}
	return c
}

type structCodec[T any] struct {
	plan *structs.Plan
	flat *tagged.Flat
	// err is why there is no plan.
	err error
	key bool
	// values holds zero *T to work in, since a T that reflection sees would be allocated.
	values *sync.Pool
}

func (c *structCodec[T]) Name() string { return "struct" }

func (c *structCodec[T]) PreservesOrder() bool { return c.err == nil && c.plan.Ordered }

func (c *structCodec[T]) Append(dst []byte, value T) ([]byte, error) {
	if out, ok := c.flat.Append(dst, unsafe.Pointer(&value), c.key); ok {
		return out, nil
	} else if c.err != nil {
		return nil, c.err
	}
	held := c.values.Get().(*T)
	*held = value
	dst, err := c.plan.Append(dst, unsafe.Pointer(held), c.key)
	c.release(held)
	return dst, err
}

func (c *structCodec[T]) Decode(data []byte) (value T, err error) {
	if size := c.flat.Decode(data, unsafe.Pointer(&value)); size > 0 && size == len(data) {
		return value, nil
	}
	return c.decodeAny(data)
}

func (c *structCodec[T]) decodeAny(data []byte) (value T, err error) {
	if c.err != nil {
		return value, c.err
	}
	held := c.values.Get().(*T)
	if err = c.plan.Decode(data, unsafe.Pointer(held)); err == nil {
		value = *held
	}
	c.release(held)
	return value, err
}

func (c *structCodec[T]) release(held *T) {
	var zero T
	*held = zero
	c.values.Put(held)
}

func (c *structCodec[T]) Shape() (*shape.Type, error) {
	if c.err != nil {
		return nil, c.err
	}
	return c.plan.Shape(), nil
}

func (c *structCodec[T]) ForKeys(shape.KeyUse) (Codec[T], error) {
	if c.err != nil {
		return nil, c.err
	}
	if c.plan.NoKey != nil {
		return nil, fmt.Errorf("%v cannot be a key: %w", reflect.TypeFor[T](), c.plan.NoKey)
	}
	return &structCodec[T]{plan: c.plan, flat: c.flat, key: true, values: c.values}, nil
}
