package codec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/internal/format/shape"
)

// Upgrade returns a codec that writes with next, and reads the values of old by
// way of migrate. Old is the codec that the state had until now, and may itself
// come from Upgrade; a state can have 64 versions.
//
// Values migrate each time that they are read, and stay in their old version
// until they are written. So a declaration that drops the start of the chain is refused.
//
// A state stores the version with each value, so the result has to be the state's
// value codec itself: it cannot be a key's codec or part of a pair.
func Upgrade[Old, New any](old Codec[Old], next Codec[New], migrate func(Old) (New, error)) Codec[New] {
	if old == nil || next == nil || migrate == nil {
		return nil
	}
	earlier, ok := old.(*upgraded[Old])
	if !ok {
		earlier = &upgraded[Old]{Codec: old, versions: []string{old.Name()}, codecs: []any{old}}
	}
	return &upgraded[New]{
		Codec:    next,
		versions: append(slices.Clip(earlier.Versions()), next.Name()),
		codecs:   append(slices.Clip(earlier.codecs), next),
		decodeEarlier: func(version int, data []byte) (zero New, err error) {
			value, err := earlier.DecodeVersion(version, data)
			if err != nil {
				return zero, err
			}
			return migrate(value)
		},
	}
}

// upgraded has more methods, which package state looks for.
type upgraded[T any] struct {
	Codec[T]
	versions []string
	// codecs has the Codec of each version.
	codecs        []any
	decodeEarlier func(version int, data []byte) (T, error)
}

// Name differs from that of every version, so that an upgrade in a place that
// stores no versions is refused as a change of codec.
func (u *upgraded[T]) Name() string { return "versions(" + strings.Join(u.versions, ",") + ")" }

func (u *upgraded[T]) Versions() []string { return slices.Clone(u.versions) }

func (u *upgraded[T]) ShapeOfVersion(version int) (*shape.Type, error) {
	return shape.Of(u.codecs[version])
}

func (u *upgraded[T]) Shape() (*shape.Type, error) { return shape.Of(u.Codec) }

func (u *upgraded[T]) ForKeys(use shape.KeyUse) (Codec[T], error) {
	keys, err := forKeys(u.Codec, use)
	return &upgraded[T]{Codec: keys, versions: u.versions}, err
}

func (u *upgraded[T]) DecodeVersion(version int, data []byte) (zero T, err error) {
	switch last := len(u.versions) - 1; {
	case version == last:
		return u.Decode(data)
	case version >= 0 && version < last:
		return u.decodeEarlier(version, data)
	default:
		return zero, fmt.Errorf("a value has version %d, but its codec has only versions 0 to %d", version, last)
	}
}
