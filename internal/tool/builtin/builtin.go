// Package builtin knows the built-in codecs by name: how to show their bytes as
// JSON and read them back, and how a Go program asks for them.
package builtin

import (
	"bytes"
	"errors"
	"strings"

	"github.com/cairn-state/cairn/codec"
)

// maxDepth limits the nesting of pairs. Flink's widest tuple takes 24.
const maxDepth = 64

// Codec is a built-in codec.
type Codec struct {
	// goCode is the expression that gives the codec.
	goCode string
	// show appends data as JSON, or reports false if it has no such form.
	show func(dst, data []byte) ([]byte, bool)
	// parse appends the bytes that valid, trimmed JSON text stands for.
	parse func(dst, text []byte) ([]byte, error)
}

// Lookup returns the codec of that name, or nil if it or a part of it is not built in.
func Lookup(name string) *Codec {
	if c, rest := cutCodec(name, 0); rest == "" {
		return c
	}
	return nil
}

func cutCodec(name string, depth int) (c *Codec, rest string) {
	inner, isPair := strings.CutPrefix(name, "pair(")
	if !isPair || depth == maxDepth {
		end := strings.IndexAny(name+")", ",)")
		return scalars[name[:end]], name[end:]
	}
	first, afterFirst := cutCodec(inner, depth+1)
	tail, comma := strings.CutPrefix(afterFirst, ",")
	if first == nil || !comma {
		return nil, ""
	}
	second, afterSecond := cutCodec(tail, depth+1)
	rest, closed := strings.CutPrefix(afterSecond, ")")
	if second == nil || !closed {
		return nil, ""
	}
	return pairOf(first, second, PairOf(inner[:len(inner)-len(afterFirst)], tail[:len(tail)-len(afterSecond)])), rest
}

// AppendJSON appends data as JSON, on one line. It reports false, and appends
// nothing, unless Parse would give back exactly the same bytes. c may be nil.
func (c *Codec) AppendJSON(dst, data []byte) ([]byte, bool) {
	if c != nil {
		if out, ok := c.show(dst, data); ok {
			return out, true
		}
	}
	return dst, false
}

// Parse appends the bytes for a JSON value, which must be well formed and in UTF-8.
func (c *Codec) Parse(dst, text []byte) ([]byte, error) { return c.parse(dst, bytes.TrimSpace(text)) }

// PairOf returns the codec that joins and splits the bytes of two codecs with the given names.
func PairOf(first, second string) codec.Codec[codec.Pair[[]byte, []byte]] {
	named := func(name string) codec.Codec[[]byte] { return codec.New(name, codec.Bytes.Append, codec.Bytes.Decode) }
	return codec.PairOf(named(first), named(second))
}

func pairOf(first, second *Codec, joined codec.Codec[codec.Pair[[]byte, []byte]]) *Codec {
	return &Codec{
		goCode: "codec.PairOf(" + first.goCode + ", " + second.goCode + ")",
		show: func(dst, data []byte) ([]byte, bool) {
			pair, err := joined.Decode(data)
			if err != nil {
				return nil, false
			}
			dst, ok := first.show(append(dst, '['), pair.First)
			if ok {
				dst, ok = second.show(append(dst, ','), pair.Second)
			}
			return append(dst, ']'), ok
		},
		parse: func(dst, text []byte) ([]byte, error) {
			items, ok := splitArray(text)
			if !ok || len(items) != 2 {
				return nil, expected("a pair, as an array of two", text)
			}
			a, firstErr := first.Parse(nil, items[0])
			b, secondErr := second.Parse(nil, items[1])
			if err := errors.Join(firstErr, secondErr); err != nil {
				return nil, err
			}
			return joined.Append(dst, codec.Pair[[]byte, []byte]{First: a, Second: b})
		},
	}
}
