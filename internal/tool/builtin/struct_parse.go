package builtin

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// structParser writes what codec.Struct would. A value may lack fields, and a key may not.
type structParser struct {
	role  Role
	depth int
}

func (p structParser) parse(dst []byte, t *shape.Type, v value) ([]byte, error) {
	text, key := v.text(), p.role != Value
	if v.isNull() && nullable(t) && (!key || t.Kind == shape.Pointer) {
		return append(dst, tagged.Nil), nil
	}
	switch t.Kind {
	case shape.Bool:
		b, err := parseBool(text)
		return tagged.AppendBool(dst, b), err
	case shape.Int:
		n, err := ParseInt(text, t.Size)
		return tagged.AppendInt(dst, n), err
	case shape.Uint:
		n, err := parseUint(text, t.Size)
		return tagged.AppendUint(dst, n), err
	case shape.Float:
		return p.parseFloat(dst, t.Size, text)
	case shape.String, shape.Text, shape.JSON:
		data, err := ParseText(text)
		return tagged.AppendBytes(dst, data), err
	case shape.Bytes, shape.Binary, shape.Gob:
		data, err := ParseBase64(nil, text)
		if err == nil && t.Size > 0 {
			err = p.checkLength(len(data), t.Size)
		}
		return tagged.AppendBytes(dst, data), err
	case shape.Time:
		instant, err := parseInstant(text)
		instant.Zoned = instant.Zoned && !key
		return tagged.AppendTime(dst, instant), err
	default:
		if p.depth++; p.depth > tagged.MaxDepth {
			return nil, tagged.ErrTooDeep
		}
		return p.parseNested(dst, t, v)
	}
}

// checkLength lets a value be from before its array was lengthened.
func (p structParser) checkLength(got, want int) error {
	if got > want || got < want && p.role != Value {
		return fmt.Errorf("expected a length of %d, not %d", want, got)
	}
	return nil
}

func (p structParser) parseFloat(dst []byte, size int, text []byte) ([]byte, error) {
	hex, isNaN := strings.CutPrefix(bare(text), "NaN:")
	if bits, err := strconv.ParseUint(hex, 16, size); isNaN && err == nil && p.role == Value {
		if size == 32 {
			return tagged.AppendFloat32(dst, math.Float32frombits(uint32(bits))), nil
		}
		return tagged.AppendFloat64(dst, math.Float64frombits(bits)), nil
	}
	f, err := parseFloat(text, size, p.role)
	if p.role != Value {
		f = tagged.KeyFloat(f)
	}
	if size == 32 {
		return tagged.AppendFloat32(dst, float32(f)), err
	}
	return tagged.AppendFloat64(dst, f), err
}

func (p structParser) parseNested(dst []byte, t *shape.Type, v value) (_ []byte, err error) {
	switch t.Kind {
	case shape.Pointer:
		if parts := v.doc.spans[v.index].next - v.index; parts == 3 && v.isObject() {
			if name, target := (value{v.doc, v.index + 1}), (value{v.doc, v.index + 2}); string(name.text()) == `"*"` && target.isNull() {
				v = target
			}
		}
		return p.parse(append(dst, tagged.Pointer), t.Elem, v)
	case shape.Slice, shape.Array:
		if !v.isArray() {
			return nil, expected("an array", v.text())
		}
		length := 0
		dst = append(dst, tagged.List)
		for item := range v.items() {
			if dst, err = p.parse(dst, t.Elem, item); err != nil {
				return nil, err
			}
			length++
		}
		if t.Kind == shape.Array {
			err = p.checkLength(length, t.Size)
		}
		return append(dst, tagged.End), err
	case shape.Map:
		return p.parseMap(dst, t, v)
	case shape.Struct:
		return p.parseStruct(dst, t, v)
	default:
		return nil, fmt.Errorf("the codec struct has no shape of the kind %s", t.Kind)
	}
}

func (p structParser) parseMap(dst []byte, t *shape.Type, v value) (_ []byte, err error) {
	if !v.isObject() && !v.isArray() {
		return nil, expected("a map, as an object or an array of pairs", v.text())
	}
	var parts []value
	for item := range v.items() {
		if v.isObject() {
			parts = append(parts, item)
		} else if pair := slices.Collect(item.items()); item.isArray() && len(pair) == 2 {
			parts = append(parts, pair...)
		} else {
			return nil, expected("a key and a value, as an array of two", item.text())
		}
	}
	type entry struct {
		key   []byte
		given []value
	}
	entries := make([]entry, 0, len(parts)/2)
	for pair := range slices.Chunk(parts, 2) {
		key, err := p.parse(nil, t.Key, pair[0])
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{key, pair})
	}
	slices.SortFunc(entries, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	dst = append(dst, tagged.Map)
	for i, e := range entries {
		if i > 0 && bytes.Equal(e.key, entries[i-1].key) {
			return nil, fmt.Errorf("the map has the key %.40s twice", e.given[0].text())
		}
		if dst, err = p.parse(append(dst, e.key...), t.Elem, e.given[1]); err != nil {
			return nil, err
		}
	}
	return append(dst, tagged.End), nil
}

func (p structParser) parseStruct(dst []byte, t *shape.Type, v value) ([]byte, error) {
	given, err := fieldsOf(t, v, p.role)
	if err != nil {
		return nil, err
	}
	dst = tagged.AppendStruct(dst, len(given))
	for _, f := range given {
		if dst, err = p.parse(tagged.AppendID(dst, tagged.IDOf(f.Name)), f.Type, f.value); err != nil {
			return nil, shape.In(f.Name, err)
		}
	}
	return dst, nil
}

type givenField struct {
	*shape.Field
	value value
}

// fieldsOf matches the members of an object to the fields of t, and returns them in their order.
func fieldsOf(t *shape.Type, v value, role Role) ([]givenField, error) {
	if !v.isObject() {
		return nil, expected("an object", v.text())
	}
	members, err := v.members()
	if err != nil {
		return nil, err
	}
	given := make([]givenField, len(t.Fields))
	for _, m := range members {
		i := slices.IndexFunc(t.Fields, func(f shape.Field) bool { return f.Name == m.name })
		if i < 0 {
			i = slices.IndexFunc(t.Fields, func(f shape.Field) bool { return strings.EqualFold(f.Name, m.name) })
		}
		if i < 0 {
			return nil, fmt.Errorf("the state's shape has no field %.40q", m.name)
		} else if given[i].Field != nil {
			return nil, shape.In(m.name, errors.New("it is given twice"))
		}
		given[i] = givenField{&t.Fields[i], m.value}
	}
	for i, f := range t.Fields {
		if role != Value && given[i].Field == nil && !f.Optional {
			return nil, shape.In(f.Name, errors.New("it is missing, and a key needs every field"))
		}
	}
	return slices.DeleteFunc(given, func(f givenField) bool { return f.Field == nil }), nil
}
