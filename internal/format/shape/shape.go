// Package shape describes the Go types that codecs store, so that a change of type
// can be judged, and stored bytes shown, without the program that wrote them.
package shape

import (
	"strconv"
	"strings"
)

// Kind is what a [Type] is. The strings are part of the stored format.
type Kind string

// The kinds that both codec.Struct and codec.JSON have.
const (
	Bool    Kind = "bool"
	Int     Kind = "int"
	Uint    Kind = "uint"
	Float   Kind = "float"
	String  Kind = "string"
	Bytes   Kind = "bytes"
	Time    Kind = "time"
	Pointer Kind = "*"
	Slice   Kind = "[]"
	Array   Kind = "array"
	Map     Kind = "map"
)

// The kinds that have fields: those of codec.Struct, codec.JSON and protocodec.
const (
	Struct  Kind = "struct"
	Object  Kind = "object"
	Message Kind = "message"
)

// The kinds of types that marshal themselves, by the methods that do it.
const (
	Binary Kind = "binary"
	Text   Kind = "text"
	Gob    Kind = "gob"
	JSON   Kind = "json"
)

const (
	// Pair is a codec.PairOf, with its parts in Key and Elem.
	Pair Kind = "pair"
	// Any is an interface in JSON, or a part of a pair whose codec has no shape.
	Any Kind = "any"
)

// Type is a shape. That of a recursive type has cycles. Once built, it never changes.
type Type struct {
	Kind Kind
	// Size is the bits of a number or the length of an array. Bytes have one if they are an array.
	Size int
	// Name is that of the Go type, for one that has fields or marshals itself.
	Name string
	// Key is of a map. Elem is of a pointer, slice, array or map.
	Key, Elem *Type
	Fields    []Field
}

// Field is a field under its stored name.
type Field struct {
	Name string
	Type *Type
	// Removed marks a field that the program no longer has, but stored values may.
	Removed bool
	// Optional marks a JSON field that is left out when it is empty.
	Optional bool
	// New is the program's word that the field is no other one renamed.
	New bool
}

// HasFields reports whether the kind is one with named fields.
func (k Kind) HasFields() bool { return k == Struct || k == Object || k == Message }

// MarshalsItself reports whether only the Go type knows what its bytes mean.
func (k Kind) MarshalsItself() bool { return k == Binary || k == Text || k == Gob || k == JSON }

// Field returns the field of that name, or nil.
func (t *Type) Field(name string) *Field {
	for i := range t.Fields {
		if t.Fields[i].Name == name {
			return &t.Fields[i]
		}
	}
	return nil
}

// Of returns the shape of a codec, or nil if it has none. The error says why
// the codec cannot store its type at all.
func Of(codec any) (*Type, error) {
	if shaped, ok := codec.(interface{ Shape() (*Type, error) }); ok {
		return shaped.Shape()
	}
	return nil, nil
}

// KeyUse says what a codec of keys is wanted for.
type KeyUse int

const (
	// Canonical keys are equal exactly if their bytes are. A key that cannot be is refused.
	Canonical KeyUse = iota
	// Verbatim keys are those of a state from a release that stored them as they
	// came. They keep their bytes, or they would not be found.
	Verbatim
	// Routing must serve states of both sorts, so it refuses only what both do.
	Routing
)

// FieldError is an error in one part of a type or a value.
type FieldError struct {
	// path runs from the part outwards.
	path []string
	err  error
}

// maxPath keeps the error for a cyclic value short.
const maxPath = 8

// In returns err as an error in the named field, or nil if it is nil.
func In(field string, err error) error {
	if err == nil {
		return nil
	}
	inner, ok := err.(*FieldError) //nolint:errorlint // only the outermost may grow
	if !ok {
		inner = &FieldError{err: err}
	}
	if len(inner.path) < maxPath {
		inner.path = append(inner.path, field)
	}
	return inner
}

func (e *FieldError) Error() string {
	path := make([]string, len(e.path))
	for i, name := range e.path {
		path[len(path)-1-i] = name
	}
	return "field " + strconv.Quote(strings.Join(path, ".")) + ": " + e.err.Error()
}

func (e *FieldError) Unwrap() error { return e.err }
