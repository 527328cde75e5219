package state

import (
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// versioned is what a codec from [codec.Upgrade] has besides its Codec methods.
type versioned[V any] interface {
	// Versions returns the names of the encodings, oldest first.
	Versions() []string
	// DecodeVersion reads the encoding that has the given index in Versions.
	DecodeVersion(version int, data []byte) (V, error)
}

// valueCodec encodes a state's values, with their headers.
type valueCodec[V any] struct {
	current codec.Codec[V]
	// versioned is nil if the codec has one version.
	versioned versioned[V]
	names     []string
	version   uint8
	buffer    []byte
}

func newValueCodec[V any](c codec.Codec[V]) (valueCodec[V], error) {
	values := valueCodec[V]{current: c}
	if values.versioned, _ = c.(versioned[V]); values.versioned != nil {
		values.names = values.versioned.Versions()
	} else if c != nil {
		values.names = []string{c.Name()}
	}
	if len(values.names) == 0 || slices.Contains(values.names, "") {
		return values, errNoCodec
	}
	values.version = uint8(len(values.names) - 1)
	return values, nil
}

// encode lends its result until the next call.
func (c *valueCodec[V]) encode(stamp layout.Header, value V) ([]byte, error) {
	stamp.Version = c.version
	stored := layout.AppendHeader(c.buffer[:0], stamp)
	headerSize := len(stored)
	stored, err := c.current.Append(stored, value)
	if err != nil {
		return nil, fmt.Errorf("encoding a value: %w", err)
	}
	if cap(stored) != cap(c.buffer) {
		c.buffer = rawstate.Reuse(stored)
	}
	if size := len(stored) - headerSize; size > statebackend.MaxUserValueSize {
		return nil, rawstate.TooLarge("value", size, statebackend.MaxUserValueSize)
	}
	return stored, nil
}

// encodeAll returns new slices.
func (c *valueCodec[V]) encodeAll(stamp layout.Header, values []V) ([][]byte, error) {
	all := make([][]byte, len(values))
	for i, value := range values {
		stored, err := c.encode(stamp, value)
		if err != nil {
			return nil, err
		}
		all[i] = slices.Clone(stored)
	}
	return all, nil
}

func (c *valueCodec[V]) decode(stored []byte) (value V, err error) {
	switch header, payload, ok := layout.CutHeader(stored); {
	case ok && header.Version == c.version:
		value, err = c.current.Decode(payload)
	case ok && header.Version < c.version:
		value, err = c.versioned.DecodeVersion(int(header.Version), payload)
	default:
		err = rawstate.ErrMalformed
	}
	if err != nil {
		var zero V
		return zero, fmt.Errorf("decoding a value: %w", err)
	}
	return value, nil
}
