package builtin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// jsonOf returns codec.JSON for a shape, which may be nil.
func jsonOf(t *shape.Type, role Role) *Codec {
	return &Codec{
		goCode: "codec.JSON[" + goName(t) + "]()",
		// Any order of members is the same value, unless the shape says where some are kept as text.
		loose: true, ordered: t != nil || role != Value,
		show: func(dst, data []byte) ([]byte, bool) {
			if !utf8.Valid(data) || !json.Valid(data) || nestsTooDeep(data) || bytes.ContainsAny(data, "\r\n") || hasLoneSurrogate(data) {
				return nil, false
			}
			if t == nil {
				return append(dst, data...), true
			}
			if out, err := (jsonWriter{show: true}).write(dst, t, read(data)); err == nil {
				return out, true
			}
			return append(dst, data...), true
		},
		parse: func(dst []byte, v value) ([]byte, error) { return jsonWriter{role: role}.write(dst, t, v) },
	}
}

// jsonWriter writes JSON again as package json would for a Go type: with its order
// of members, its escapes and its forms of numbers.
type jsonWriter struct {
	role Role
	// show quotes the integers that some readers would round.
	show  bool
	depth int
}

func (w jsonWriter) write(dst []byte, t *shape.Type, v value) ([]byte, error) {
	text := v.text()
	if w.depth++; w.depth > tagged.MaxDepth {
		return nil, tagged.ErrTooDeep
	}
	if t == nil || t.Kind == shape.Any || t.Kind.MarshalsItself() || v.isNull() && nullable(t) {
		return w.writeUntyped(dst, t, v)
	}
	switch t.Kind {
	case shape.Bool:
		b, err := parseBool(text)
		return showBool(dst, b), err
	case shape.Int:
		n, err := ParseInt(text, t.Size)
		return w.unquote(dst, AppendInt(nil, n)), err
	case shape.Uint:
		n, err := parseUint(text, t.Size)
		return w.unquote(dst, appendUint(nil, n)), err
	case shape.Float:
		return w.writeFloat(dst, t.Size, text)
	case shape.String:
		word, err := parseString(nil, text)
		return AppendString(dst, word), err
	case shape.Bytes:
		data, err := ParseBase64(nil, text)
		return AppendBase64(dst, data), err
	case shape.Time:
		at, err := ParseTime(text)
		if w.role == CanonicalKey {
			at = at.UTC()
		}
		return showTime(dst, at), err
	case shape.Pointer:
		return w.write(dst, t.Elem, v)
	case shape.Slice, shape.Array:
		return w.writeArray(dst, t.Elem, v)
	case shape.Map:
		return w.writeMap(dst, t.Elem, v, true)
	case shape.Object:
		return w.writeObject(dst, t, v)
	default:
		return nil, fmt.Errorf("the codec json has no shape of the kind %s", t.Kind)
	}
}

func (w jsonWriter) unquote(dst, number []byte) []byte {
	if w.show {
		return append(dst, number...)
	}
	return append(dst, bare(number)...)
}

func (w jsonWriter) writeFloat(dst []byte, size int, text []byte) ([]byte, error) {
	f, err := parseFloat(text, size, w.role)
	var out []byte
	if size == 32 {
		out = showFloat(nil, float32(f))
	} else {
		out = showFloat(nil, f)
	}
	if out[0] == '"' {
		return nil, expected("a finite number", text)
	}
	if !w.show {
		out = bytes.TrimSuffix(out, []byte(".0"))
	}
	return append(dst, out...), err
}

// writeUntyped keeps the order of members, except in an interface, where they are a map's.
func (w jsonWriter) writeUntyped(dst []byte, t *shape.Type, v value) ([]byte, error) {
	if t != nil && t.Kind != shape.Any {
		t = nil
	}
	switch text := v.text(); {
	case v.isObject():
		return w.writeMap(dst, t, v, t != nil)
	case v.isArray():
		return w.writeArray(dst, t, v)
	case v.isString():
		word, err := parseString(nil, text)
		return AppendString(dst, word), err
	case v.isNumber() && bytes.ContainsAny(text, ".eE") && !w.show:
		f, err := strconv.ParseFloat(string(text), 64)
		if usual := AppendFloat(nil, f); err == nil && sameNumber(string(usual), string(text)) {
			return append(dst, usual...), nil
		}
		fallthrough
	default:
		return append(dst, text...), nil
	}
}

func (w jsonWriter) writeArray(dst []byte, elem *shape.Type, v value) (_ []byte, err error) {
	if !v.isArray() {
		return nil, expected("an array", v.text())
	}
	dst = append(dst, '[')
	for item := range v.items() {
		if dst, err = w.write(separate(dst), elem, item); err != nil {
			return nil, err
		}
	}
	return append(dst, ']'), nil
}

func (w jsonWriter) writeMap(dst []byte, elem *shape.Type, v value, sorted bool) ([]byte, error) {
	if !v.isObject() {
		return nil, expected("an object", v.text())
	}
	members, err := v.members()
	if err != nil {
		return nil, err
	}
	if sorted {
		slices.SortStableFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	}
	dst = append(dst, '{')
	for _, m := range members {
		if dst, err = w.write(appendName(dst, m.name), elem, m.value); err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), nil
}

func (w jsonWriter) writeObject(dst []byte, t *shape.Type, v value) ([]byte, error) {
	given, err := fieldsOf(t, v, w.role)
	if err != nil {
		return nil, err
	}
	dst = append(dst, '{')
	for _, f := range given {
		start := len(dst)
		dst = appendName(dst, f.Name)
		named := len(dst)
		if dst, err = w.write(dst, f.Type, f.value); err != nil {
			return nil, shape.In(f.Name, err)
		}
		// Go would leave it out of a key, which is found by its bytes.
		if w.role != Value && f.Optional && isZero(f.Type, string(dst[named:])) {
			dst = dst[:start]
		}
	}
	return append(dst, '}'), nil
}

func isZero(t *shape.Type, text string) bool {
	scalar := slices.Contains([]shape.Kind{shape.Bool, shape.Int, shape.Uint, shape.Float, shape.String}, t.Kind)
	return t.Kind == shape.Pointer && text == "null" || scalar && (text == "false" || text == "0" || text == `""`)
}

// nestsTooDeep reports whether package json would refuse data inside a line and its pairs.
func nestsTooDeep(data []byte) bool {
	const around, shortestTooDeep = maxDepth + 1, 10_000
	return len(data) > shortestTooDeep && !json.Valid(slices.Concat(bytes.Repeat([]byte{'['}, around), data, bytes.Repeat([]byte{']'}, around)))
}
