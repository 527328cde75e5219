package state

import (
	"fmt"
	"slices"
	"weak"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// versioned is what a codec from [codec.Upgrade] has besides its Codec methods.
type versioned[V any] interface {
	// Versions returns the names of the encodings, oldest first.
	Versions() []string
	// ShapeOfVersion is shape.Of for the codec that has the given index in Versions.
	ShapeOfVersion(version int) (*shape.Type, error)
	// DecodeVersion reads the encoding that has the given index in Versions.
	DecodeVersion(version int, data []byte) (V, error)
}

// valueCodec encodes a state's values, with their headers.
type valueCodec[V any] struct {
	current codec.Codec[V]
	// versioned is nil if the codec has one version.
	versioned versioned[V]
	version   uint8
	buffer    []byte
	// large is a buffer too large to keep. It serves until the collector takes it, so large values make no garbage.
	large weak.Pointer[[]byte]
}

// declareValues returns the codec of a state's values, and enters it in the description.
func declareValues[V any](description *catalog.State, c codec.Codec[V]) (valueCodec[V], error) {
	values := valueCodec[V]{current: c}
	shapeOf := func(int) (*shape.Type, error) { return shape.Of(c) }
	if values.versioned, _ = c.(versioned[V]); values.versioned != nil {
		description.Values, shapeOf = values.versioned.Versions(), values.versioned.ShapeOfVersion
	} else if c != nil {
		description.Values = []string{c.Name()}
	}
	if len(description.Values) == 0 || slices.Contains(description.Values, "") {
		return values, errNoCodec
	}
	for version := range description.Values {
		t, err := shapeOf(version)
		if err != nil {
			return values, err
		}
		description.Types.SetValue(version, t.String())
	}
	values.version = uint8(len(description.Values) - 1)
	return values, nil
}

// encode lends its result until the next call.
func (c *valueCodec[V]) encode(stamp layout.Header, value *V) ([]byte, error) {
	stamp.Version = c.version
	buffer := c.buffer
	if buffer == nil {
		if large := c.large.Value(); large != nil {
			buffer = *large
		}
	}
	stored := layout.AppendHeader(buffer[:0], stamp)
	headerSize := len(stored)
	stored, err := c.current.Append(stored, *value)
	if err != nil {
		return nil, fmt.Errorf("encoding a value: %w", err)
	}
	if cap(stored) != cap(buffer) {
		if c.buffer = rawstate.Reuse(stored); c.buffer == nil {
			c.large = weak.Make(new(stored))
		}
	}
	if size := len(stored) - headerSize; size > statebackend.MaxUserValueSize {
		return nil, rawstate.TooLarge("value", size, statebackend.MaxUserValueSize)
	}
	return stored, nil
}

// encodeAll returns new slices.
func (c *valueCodec[V]) encodeAll(stamp layout.Header, values []V) ([][]byte, error) {
	all := make([][]byte, len(values))
	for i := range values {
		stored, err := c.encode(stamp, &values[i])
		if err != nil {
			return nil, err
		}
		all[i] = slices.Clone(stored)
	}
	return all, nil
}

func (c *valueCodec[V]) decode(stored []byte) (value V, err error) {
	err = c.decodeInto(&value, stored)
	return value, err
}

// decodeInto spares a struct the copy at each return. After an error the value is zero.
func (c *valueCodec[V]) decodeInto(value *V, stored []byte) (err error) {
	switch header, payload, ok := layout.CutHeader(stored); {
	case ok && header.Version == c.version:
		*value, err = c.current.Decode(payload)
	case ok && header.Version < c.version:
		*value, err = c.versioned.DecodeVersion(int(header.Version), payload)
	default:
		err = rawstate.ErrMalformed
	}
	if err != nil {
		*value = *new(V)
		return fmt.Errorf("decoding a value: %w", err)
	}
	return nil
}
