package builtin

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// structOf returns codec.Struct for a shape, which may be nil.
func structOf(t *shape.Type, role Role) *Codec {
	return &Codec{
		goCode: "codec.Struct[" + goName(t) + "]()",
		show: func(dst, data []byte) ([]byte, bool) {
			if t == nil {
				return nil, false
			}
			s := structShower{tagged.NewReader(data)}
			out := s.show(dst, t)
			return out, s.Finish() == nil && !nestsTooDeep(out[len(dst):])
		},
		parse: func(dst []byte, v value) ([]byte, error) {
			if t == nil {
				return nil, errors.New("the codec struct needs the shape that an export has in the state's line; without one, use the codec json")
			}
			return structParser{role: role}.parse(dst, t, v)
		},
	}
}

// pointerToNull is the form of a pointer to a nil or zero value, since null is the nil pointer.
const pointerToNull = `{"*":null}`

var errNoForm = errors.New("it has no form in JSON")

// structShower fails its reader where JSON would lose something.
type structShower struct{ tagged.Reader }

func (s *structShower) require(ok bool) {
	if !ok {
		s.Fail(errNoForm)
	}
}

func nullable(t *shape.Type) bool {
	return t.Kind == shape.Pointer || t.Kind == shape.Slice || t.Kind == shape.Map || t.Kind == shape.Bytes && t.Size == 0 || t.Kind.MarshalsItself()
}

func (s *structShower) show(dst []byte, t *shape.Type) []byte {
	if nullable(t) && s.Take(tagged.Nil) {
		return append(dst, "null"...)
	}
	switch t.Kind {
	case shape.Bool:
		return showBool(dst, s.Bool())
	case shape.Int:
		return AppendInt(dst, s.Int(t.Size))
	case shape.Uint:
		return appendUint(dst, s.Uint(t.Size))
	case shape.Float:
		return s.showFloat(dst, t.Size)
	case shape.String, shape.Text, shape.JSON:
		return AppendText(dst, s.Bytes())
	case shape.Bytes, shape.Binary, shape.Gob:
		data := s.Bytes()
		s.require(t.Size == 0 || len(data) <= t.Size)
		return AppendBase64(dst, data)
	case shape.Time:
		dst, ok := showInstant(dst, s.Time())
		s.require(ok)
		return dst
	default:
		defer s.Leave()
		if !s.Enter() {
			return dst
		}
		return s.showNested(dst, t)
	}
}

// showFloat gives the bits of any NaN but the usual one, which math.NaN is not.
func (s *structShower) showFloat(dst []byte, size int) []byte {
	var bits, usual uint64
	if size == 32 {
		f := s.Float32()
		if !math.IsNaN(float64(f)) {
			return showFloat(dst, f)
		}
		bits, usual = uint64(math.Float32bits(f)), uint64(math.Float32bits(float32(tagged.QuietNaN)))
	} else {
		f := s.Float64()
		if !math.IsNaN(f) {
			return showFloat(dst, f)
		}
		bits, usual = math.Float64bits(f), math.Float64bits(tagged.QuietNaN)
	}
	if bits == usual {
		return append(dst, `"NaN"`...)
	}
	return fmt.Appendf(dst, `"NaN:%x"`, bits)
}

func (s *structShower) showNested(dst []byte, t *shape.Type) []byte {
	switch t.Kind {
	case shape.Pointer:
		s.Take(tagged.Pointer)
		out := s.show(dst, t.Elem)
		s.require(string(out[len(dst):]) != pointerToNull)
		if string(out[len(dst):]) == "null" {
			return append(dst, pointerToNull...)
		}
		return out
	case shape.Slice, shape.Array:
		s.Expect(tagged.List)
		dst = append(dst, '[')
		for i := 0; s.More(); i++ {
			s.require(t.Kind == shape.Slice || i < t.Size)
			dst = s.show(separate(dst), t.Elem)
		}
		return append(dst, ']')
	case shape.Map:
		return s.showMap(dst, t)
	default:
		s.require(t.Kind == shape.Struct)
		return s.showStruct(dst, t)
	}
}

// showMap gives an object if the keys can be names, and otherwise an array of pairs.
func (s *structShower) showMap(dst []byte, t *shape.Type) []byte {
	s.Expect(tagged.Map)
	if kind := t.Key.Kind; kind != shape.String && kind != shape.Int && kind != shape.Uint {
		for dst = append(dst, '['); s.More(); {
			dst = s.show(append(separate(dst), '['), t.Key)
			dst = append(s.show(append(dst, ','), t.Elem), ']')
		}
		return append(dst, ']')
	}
	for dst = append(dst, '{'); s.More(); {
		name := s.show(nil, t.Key)
		s.require(name[0] != '{')
		dst = append(append(append(separate(dst), '"'), bare(name)...), `":`...)
		dst = s.show(dst, t.Elem)
	}
	return append(dst, '}')
}

// showStruct puts the fields in the order of the shape, which those of an older value may not have.
func (s *structShower) showStruct(dst []byte, t *shape.Type) []byte {
	type shown struct{ field, start, end int }
	var fields []shown
	dst = append(dst, '{')
	first := len(dst)
	for left := s.Struct(); left > 0 && s.Err() == nil; left-- {
		id, i := s.ID(), len(fields)
		if i >= len(t.Fields) || tagged.IDOf(t.Fields[i].Name) != id {
			i = slices.IndexFunc(t.Fields, func(f shape.Field) bool { return tagged.IDOf(f.Name) == id })
		}
		if s.require(i >= 0 && len(fields) < len(t.Fields)); s.Err() == nil {
			dst = separate(dst)
			start := len(dst)
			dst = s.show(append(AppendString(dst, []byte(t.Fields[i].Name)), ':'), t.Fields[i].Type)
			fields = append(fields, shown{i, start - first, len(dst) - first})
		}
	}
	if byField := func(a, b shown) int { return a.field - b.field }; !slices.IsSortedFunc(fields, byField) {
		slices.SortFunc(fields, byField)
		unsorted := bytes.Clone(dst[first:])
		dst = dst[:first]
		for _, f := range fields {
			dst = append(separate(dst), unsorted[f.start:f.end]...)
		}
	}
	s.require(len(fields) == len(slices.CompactFunc(fields, func(a, b shown) bool { return a.field == b.field })))
	return append(dst, '}')
}
