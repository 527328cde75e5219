package gotype

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/cairn-state/cairn/internal/format/shape"
)

// JSONTraits says what package json makes of a type.
type JSONTraits struct {
	Shape *shape.Type
	// MayLose is false if every value comes back, given that its strings are UTF-8.
	MayLose bool
	// TwoForms is set if the type holds floats or times, of which equal ones can differ in JSON.
	TwoForms bool
	// Hidden names a field that is left out, if there is one.
	Hidden error
}

// StudyJSON returns the traits of t, or why package json cannot store it.
func StudyJSON(t reflect.Type) (JSONTraits, error) {
	s := jsonStudy{shapes: map[reflect.Type]*shape.Type{}, open: map[reflect.Type]bool{}}
	root, err := s.study(t)
	if err != nil {
		return JSONTraits{}, err
	}
	if s.Shape = root; root.Kind == shape.Pointer {
		root, t = root.Elem, t.Elem()
	}
	if root.Kind == shape.Object && t.Size() > 0 && !slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
		return JSONTraits{}, fmt.Errorf("%v has no exported field, so JSON would keep nothing of it; use codec.Struct", t)
	}
	return s.JSONTraits, nil
}

type jsonStudy struct {
	JSONTraits
	shapes map[reflect.Type]*shape.Type
	open   map[reflect.Type]bool
}

// jsonMethodsOf returns the methods that package json would use for t, or nil.
func jsonMethodsOf(t reflect.Type) *Methods {
	for _, m := range []*Methods{byJSON, byText} {
		if has(t, m.marshaler) {
			return m
		}
	}
	return nil
}

func (s *jsonStudy) study(t reflect.Type) (result *shape.Type, err error) {
	if result = s.shapes[t]; result != nil {
		s.MayLose = s.MayLose || s.open[t] // it can nest deeper than package json reads
		return result, nil
	}
	if result = s.leaf(t); result != nil {
		return result, nil
	}
	result = &shape.Type{}
	s.shapes[t], s.open[t] = result, true
	defer delete(s.open, t)
	switch t.Kind() {
	case reflect.Struct:
		return result, s.studyStruct(result, t)
	case reflect.Pointer:
		// A pointer to nil comes back as nil.
		s.MayLose = s.MayLose || slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, t.Elem().Kind())
		result.Kind = shape.Pointer
	case reflect.Slice:
		result.Kind = shape.Slice
	case reflect.Array:
		result.Kind, result.Size = shape.Array, t.Len()
	case reflect.Map:
		if result.Kind, result.Key = shape.Map, s.mapKey(t.Key()); result.Key == nil {
			return nil, fmt.Errorf("JSON has no form for the keys of a %v; use codec.Struct", t)
		}
	default:
		return nil, fmt.Errorf("JSON has no form for a %v; leave the field out with the tag `json:\"-\"`", t)
	}
	result.Elem, err = s.study(t.Elem())
	return result, err
}

// leaf returns the shape of a type that holds no other as far as JSON shows, or else nil.
func (s *jsonStudy) leaf(t reflect.Type) *shape.Type {
	if t == timeType {
		// An offset with seconds is cut to minutes, which moves the instant.
		s.MayLose, s.TwoForms = true, true
		return &shape.Type{Kind: shape.Time}
	}
	s.MayLose = s.MayLose || has(t, byJSON.unmarshaler) || has(t, byText.unmarshaler)
	m, scalar := jsonMethodsOf(t), Scalar(t)
	switch {
	case m != nil || t == reflect.TypeFor[json.Number]():
		s.MayLose = true
		return cmp.Or(m, byJSON).Marshalled(t)
	case t.Kind() == reflect.Interface:
		s.MayLose = true
		return &shape.Type{Kind: shape.Any}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && jsonMethodsOf(t.Elem()) == nil:
		return &shape.Type{Kind: shape.Bytes}
	}
	s.TwoForms = s.TwoForms || scalar != nil && scalar.Kind == shape.Float
	return scalar
}

func (s *jsonStudy) mapKey(t reflect.Type) *shape.Type {
	s.MayLose = s.MayLose || has(t, byText.unmarshaler)
	scalar := Scalar(t)
	switch {
	case t.Kind() != reflect.String && t.Implements(byText.marshaler):
		s.MayLose = true
		return byText.Marshalled(t)
	case scalar == nil || scalar.Kind == shape.Bool || scalar.Kind == shape.Float:
		return nil
	}
	return scalar
}

// member is a field that may appear in a struct's JSON, perhaps from an embedded one.
type member struct {
	reflect.StructField
	name    string
	options []string
	depth   int
	named   bool
}

func (s *jsonStudy) studyStruct(result *shape.Type, t reflect.Type) error {
	result.Kind, result.Name = shape.Object, Name(t)
	members := s.members(t, nil)
	for i, m := range members {
		beats := func(other member) bool {
			return other.name == m.name && (other.depth < m.depth || other.depth == m.depth && (other.named || !m.named))
		}
		if slices.ContainsFunc(members[:i], beats) || slices.ContainsFunc(members[i+1:], beats) {
			s.hide(m.Name)
			continue
		}
		field, err := s.study(m.Type)
		if err != nil {
			return shape.In(m.Name, err)
		}
		if target := m.Type; slices.Contains(m.options, "string") {
			if target.Kind() == reflect.Pointer {
				target = target.Elem()
			}
			if scalar := Scalar(target); scalar != nil && jsonMethodsOf(target) == nil {
				field = &shape.Type{Kind: shape.Text, Name: scalar.String()}
			}
		}
		optional := slices.Contains(m.options, "omitempty") || slices.Contains(m.options, "omitzero")
		s.MayLose = s.MayLose || slices.Contains(m.options, "omitzero") // IsZero may say so of anything
		result.Fields = append(result.Fields, shape.Field{Name: m.name, Type: field, Optional: optional, New: TagOf(m.StructField).New})
	}
	return nil
}

// members lists the fields of t in order, with those of embedded structs in their place.
func (s *jsonStudy) members(t reflect.Type, outer []reflect.Type) (members []member) {
	outer = append(outer, t)
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		options := strings.Split(tag, ",")
		name, target := options[0], field.Type
		if strings.ContainsFunc(name, invalidInJSONName) {
			name = ""
		}
		if field.Anonymous && target.Kind() == reflect.Pointer {
			target, s.MayLose = target.Elem(), true
		}
		embedded := field.Anonymous && target.Kind() == reflect.Struct
		switch {
		case field.Name == "_":
		case tag == "-" || !field.IsExported() && !embedded || embedded && name == "" && slices.Contains(outer, target):
			s.hide(field.Name)
		case embedded && name == "":
			members = append(members, s.members(target, outer)...)
		default:
			members = append(members, member{field, cmp.Or(name, field.Name), options[1:], len(outer), name != ""})
		}
	}
	return members
}

func invalidInJSONName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}

func (s *jsonStudy) hide(field string) {
	s.MayLose = true
	s.Hidden = shape.In(field, errors.New("JSON leaves it out, so keys that differ in it would be one key; use codec.Struct"))
}
