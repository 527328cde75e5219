// Package gotype answers what the codecs need to know of Go types and values:
// which marshal themselves, and whether a value came back as it was written.
package gotype

import (
	"encoding"
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/cairn-state/cairn/internal/format/shape"
)

// Methods is one way in which a type can marshal itself. Its functions take a pointer.
type Methods struct {
	Kind      shape.Kind
	Marshal   func(pointer any) ([]byte, error)
	Unmarshal func(pointer any, data []byte) error

	marshaler, unmarshaler reflect.Type
}

func methods[M, U any](kind shape.Kind, marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) *Methods {
	return &Methods{
		Kind:      kind,
		Marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(M)) },
		Unmarshal: func(pointer any, data []byte) error { return unmarshal(pointer.(U), data) },
		marshaler: reflect.TypeFor[M](), unmarshaler: reflect.TypeFor[U](),
	}
}

// These spare programs the linking of package gob.
type (
	gobEncoder interface{ GobEncode() ([]byte, error) }
	gobDecoder interface{ GobDecode([]byte) error }
)

var (
	byBinary = methods(shape.Binary, encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary)
	byText   = methods(shape.Text, encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
	byGob    = methods(shape.Gob, gobEncoder.GobEncode, gobDecoder.GobDecode)
	byJSON   = methods(shape.JSON, json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)

	// preferred has addresses as text, which an export can show, and keeps the
	// precision of a big.Float, which its text does not.
	preferred = map[reflect.Type]*Methods{
		reflect.TypeFor[netip.Addr]():     byText,
		reflect.TypeFor[netip.AddrPort](): byText,
		reflect.TypeFor[netip.Prefix]():   byText,
		reflect.TypeFor[big.Float]():      byGob,
	}

	timeType = reflect.TypeFor[time.Time]()
)

// Marshalled returns the shape of a type that marshals itself by m.
func (m *Methods) Marshalled(t reflect.Type) *shape.Type {
	return &shape.Type{Kind: m.Kind, Name: Name(t)}
}

// MethodsOf returns how t marshals itself, or nil if it does not. Methods that a
// struct may have from an embedded field do not count: they know only that field.
func MethodsOf(t reflect.Type) *Methods {
	if m := preferred[t]; m != nil {
		return m
	}
	for _, m := range []*Methods{byBinary, byText, byGob, byJSON} {
		if m.suit(t) {
			return m
		}
	}
	return nil
}

func (m *Methods) suit(t reflect.Type) bool {
	return has(t, m.marshaler) && has(t, m.unmarshaler) && !embeds(t, m.marshaler)
}

func has(t, methods reflect.Type) bool {
	return t.Kind() != reflect.Interface && reflect.PointerTo(t).Implements(methods)
}

func embeds(t, methods reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for field := range t.Fields() {
		if field.Anonymous && (field.Type.Implements(methods) || has(field.Type, methods)) {
			return true
		}
	}
	return false
}

// IsTime reports whether t is time.Time, or a type defined as it.
func IsTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

// Name returns the name of t without its type arguments, which hold package paths.
func Name(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

// Scalar returns the shape of a bool, an integer, a float or a string, and otherwise nil.
func Scalar(t reflect.Type) *shape.Type {
	switch t.Kind() {
	case reflect.Bool:
		return &shape.Type{Kind: shape.Bool}
	case reflect.String:
		return &shape.Type{Kind: shape.String}
	case reflect.Int:
		return &shape.Type{Kind: shape.Int, Size: 64}
	case reflect.Uint, reflect.Uintptr:
		return &shape.Type{Kind: shape.Uint, Size: 64}
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return &shape.Type{Kind: shape.Int, Size: t.Bits()}
	case reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return &shape.Type{Kind: shape.Uint, Size: t.Bits()}
	case reflect.Float32, reflect.Float64:
		return &shape.Type{Kind: shape.Float, Size: t.Bits()}
	default:
		return nil
	}
}

// Tag is what a field's `cairn` tag says.
type Tag struct {
	// Name is the stored name, or empty.
	Name string
	// Skip is for "-", and New for the option "new".
	Skip, New bool
	// Unknown is any other option.
	Unknown string
}

// TagOf reads the tag of a field.
func TagOf(field reflect.StructField) Tag {
	text := field.Tag.Get("cairn")
	if text == "-" {
		return Tag{Skip: true}
	}
	name, option, _ := strings.Cut(text, ",")
	if option == "new" {
		return Tag{Name: name, New: true}
	}
	return Tag{Name: name, Unknown: option}
}
