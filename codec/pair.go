package codec

import (
	"cmp"
	"errors"
	"sync"

	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// Pair is two values. Nest pairs for more.
type Pair[A, B any] struct {
	First  A
	Second B
}

// PairOf returns the codec of pairs. If both codecs preserve order, pairs sort
// by First and then by Second.
//
// The encoding is that of First and then that of Second. Unless First is a
// built-in bool, number or time, it is cut into pieces of 8 bytes, the last padded
// with zeros; each is followed by the number of its bytes that count, or by 9
// if it is not the last.
func PairOf[A, B any](first Codec[A], second Codec[B]) Codec[Pair[A, B]] {
	if first == nil || second == nil {
		return nil
	}
	return &pair[A, B]{first: first, second: second, firstSize: fixedSizes[first.Name()]}
}

type pair[A, B any] struct {
	first  Codec[A]
	second Codec[B]
	// firstSize is 0 if it varies.
	firstSize int
}

var (
	errShortPair = errors.New("not a pair: its first part is cut short or malformed")
	scratchPool  = sync.Pool{New: func() any { return new([]byte) }}
)

func (p *pair[A, B]) Name() string { return "pair(" + p.first.Name() + "," + p.second.Name() + ")" }

func (p *pair[A, B]) PreservesOrder() bool {
	return PreservesOrder(p.first) && PreservesOrder(p.second)
}

func (p *pair[A, B]) Shape() (*shape.Type, error) {
	first, firstErr := shape.Of(p.first)
	second, secondErr := shape.Of(p.second)
	if err := cmp.Or(firstErr, secondErr); err != nil || first == nil && second == nil {
		return nil, err
	}
	none := &shape.Type{Kind: shape.Any}
	return &shape.Type{Kind: shape.Pair, Key: cmp.Or(first, none), Elem: cmp.Or(second, none)}, nil
}

func (p *pair[A, B]) ForKeys(use shape.KeyUse) (Codec[Pair[A, B]], error) {
	first, firstErr := forKeys(p.first, use)
	second, secondErr := forKeys(p.second, use)
	return PairOf(first, second), cmp.Or(firstErr, secondErr)
}

func (p *pair[A, B]) Append(dst []byte, value Pair[A, B]) ([]byte, error) {
	start := len(dst)
	dst, err := p.first.Append(dst, value.First)
	switch end := len(dst); {
	case err != nil:
		return nil, err
	case p.firstSize == 0:
		dst = layout.AppendOrdered(dst, dst[start:])
		dst = append(dst[:start], dst[end:]...)
	case end-start != p.firstSize:
		return nil, wrongSize(p.first.Name(), end-start, p.firstSize)
	}
	return p.second.Append(dst, value.Second)
}

func (p *pair[A, B]) Decode(data []byte) (value Pair[A, B], err error) {
	if len(data) < p.firstSize {
		return value, errShortPair
	}
	first, second := data[:p.firstSize], data[p.firstSize:]
	if p.firstSize == 0 {
		scratch := scratchPool.Get().(*[]byte)
		defer scratchPool.Put(scratch)
		var ok bool
		if first, second, ok = layout.CutOrdered((*scratch)[:0], data); !ok {
			return value, errShortPair
		}
		*scratch = first
	}
	if value.First, err = p.first.Decode(first); err == nil {
		value.Second, err = p.second.Decode(second)
	}
	return value, err
}
