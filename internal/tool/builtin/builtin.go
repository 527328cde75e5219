// Package builtin knows the built-in codecs by name and shape: how to show their
// bytes as JSON and read them back, and how a Go program asks for them.
package builtin

import (
	"bytes"
	"cmp"
	"go/token"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// maxDepth limits the nesting of pairs. Flink's widest tuple takes 24.
const maxDepth = 64

// Role says which part of an entry a codec is for.
type Role int

// A key, a namespace or a map key is a CanonicalKey, unless its state's keys are [shape.Verbatim].
const (
	Value Role = iota
	VerbatimKey
	CanonicalKey
)

// Codec is a built-in codec.
type Codec struct {
	// goCode is the expression that gives the codec.
	goCode string
	// show appends data as JSON, or reports false if it has no such form.
	show func(dst, data []byte) ([]byte, bool)
	// parse appends the bytes that a JSON value stands for.
	parse func(dst []byte, v value) ([]byte, error)
	// loose is set if the bytes may depend on how the JSON is written, and ordered if its order of members counts.
	loose, ordered bool
}

// Lookup returns the codec of that name, or nil if it or a part of it is not built in.
// The shape is that of a valid catalogue, and may be empty.
func Lookup(name, shapeText string, role Role) *Codec {
	t, _ := shape.Parse(shapeText)
	if c, rest := cutCodec(name, t, role, 0); rest == "" {
		return c
	}
	return nil
}

func cutCodec(name string, t *shape.Type, role Role, depth int) (c *Codec, rest string) {
	inner, isPair := strings.CutPrefix(name, "pair(")
	if !isPair || depth == maxDepth {
		end := strings.IndexAny(name+")", ",)")
		return single(name[:end], t, role), name[end:]
	}
	if t == nil || t.Kind != shape.Pair {
		t = &shape.Type{}
	}
	first, afterFirst := cutCodec(inner, t.Key, role, depth+1)
	tail, comma := strings.CutPrefix(afterFirst, ",")
	if first == nil || !comma {
		return nil, ""
	}
	second, afterSecond := cutCodec(tail, t.Elem, role, depth+1)
	rest, closed := strings.CutPrefix(afterSecond, ")")
	if second == nil || !closed {
		return nil, ""
	}
	return pairOf(first, second, PairOf(inner[:len(inner)-len(afterFirst)], tail[:len(tail)-len(afterSecond)])), rest
}

func single(name string, t *shape.Type, role Role) *Codec {
	switch name {
	case "struct":
		return structOf(t, role)
	case "json":
		return jsonOf(t, role)
	case "float32":
		return float("Float32", codec.Float32, 32, role)
	case "float64":
		return float("Float64", codec.Float64, 64, role)
	}
	return scalars[name]
}

// goName returns the name of the Go type that has a shape, or T.
func goName(t *shape.Type) string {
	if t != nil && token.IsIdentifier(t.Name) {
		return t.Name
	}
	return "T"
}

// AppendJSON appends data as JSON, on one line. It reports false, and appends nothing,
// if that would lose something. See also [Codec.Survives]. c may be nil.
func (c *Codec) AppendJSON(dst, data []byte) ([]byte, bool) {
	if c != nil {
		if out, ok := c.show(dst, data); ok {
			return out, true
		}
	}
	return dst, false
}

// Parse appends the bytes for a JSON value, which must be well formed and in UTF-8.
func (c *Codec) Parse(dst, text []byte) ([]byte, error) {
	return c.parse(dst, read(bytes.TrimSpace(text)))
}

// PairOf returns the codec that joins and splits the bytes of two codecs with the given names.
func PairOf(first, second string) codec.Codec[codec.Pair[[]byte, []byte]] {
	named := func(name string) codec.Codec[[]byte] { return codec.New(name, codec.Bytes.Append, codec.Bytes.Decode) }
	return codec.PairOf(named(first), named(second))
}

func pairOf(first, second *Codec, joined codec.Codec[codec.Pair[[]byte, []byte]]) *Codec {
	return &Codec{
		goCode: "codec.PairOf(" + first.goCode + ", " + second.goCode + ")",
		loose:  first.loose || second.loose, ordered: first.ordered || second.ordered,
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
		parse: func(dst []byte, v value) ([]byte, error) {
			items := slices.Collect(v.items())
			if !v.isArray() || len(items) != 2 {
				return nil, expected("a pair, as an array of two", v.text())
			}
			a, firstErr := first.parse(nil, items[0])
			b, secondErr := second.parse(nil, items[1])
			if err := cmp.Or(firstErr, secondErr); err != nil {
				return nil, err
			}
			return joined.Append(dst, codec.Pair[[]byte, []byte]{First: a, Second: b})
		},
	}
}
