package codec

import (
	"fmt"
	"reflect"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// forKeys returns the codec that stands for c in a key. Package state asks in the same way.
func forKeys[T any](c Codec[T], use shape.KeyUse) (Codec[T], error) {
	if keys, differs := c.(interface {
		ForKeys(shape.KeyUse) (Codec[T], error)
	}); differs {
		return keys.ForKeys(use)
	}
	return c, nil
}

// custom is a codec whose bytes only the program understands.
type custom[T any] struct{ funcs[T] }

func (c *custom[T]) ForKeys(use shape.KeyUse) (Codec[T], error) {
	if use != shape.Canonical {
		return c, nil
	}
	return readBack(&c.funcs, gotype.Comparison{Key: true}), nil
}

// readBack returns a codec that decodes all that c encodes, and refuses what has changed.
// Two keys that both come back as they were cannot have the same bytes.
func readBack[T any](c *funcs[T], comparison gotype.Comparison) *funcs[T] {
	plain := gotype.IsPlain(reflect.TypeFor[T]())
	appendValue := func(dst []byte, value T) ([]byte, error) {
		out, err := c.appendValue(dst, value)
		if err != nil {
			return nil, err
		}
		read, err := c.decode(out[len(dst):])
		if err != nil {
			return nil, fmt.Errorf("the codec %s cannot read what it wrote: %w", c.name, err)
		}
		if plain && any(read) == any(value) {
			return out, nil
		}
		if err := comparison.Lost(new(value), new(read)); err != nil {
			return nil, fmt.Errorf("the codec %s cannot keep it: %w", c.name, err)
		}
		return out, nil
	}
	return &funcs[T]{name: c.name, appendValue: appendValue, decode: c.decode}
}
