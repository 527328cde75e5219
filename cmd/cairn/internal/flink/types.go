package flink

import (
	"math"
	"strings"
)

// Kind is the shape of a [Type].
type Kind string

// The kinds of type. Each comment says where a [Value] keeps its content.
const (
	Bool   Kind = "bool"   // Int, 0 or 1
	Byte   Kind = "byte"   // Int, signed
	Short  Kind = "short"  // Int
	Char   Kind = "char"   // Int, a UTF-16 code unit
	Int    Kind = "int"    // Int
	Long   Kind = "long"   // Int
	Float  Kind = "float"  // Int, the IEEE 754 bits
	Double Kind = "double" // Int, the IEEE 754 bits
	String Kind = "string" // Bytes, as WTF-8
	Bytes  Kind = "bytes"  // Bytes
	Enum   Kind = "enum"   // Int, an index into Type.Constants
	Window Kind = "window" // Items: the start and the exclusive end, in milliseconds
	Tuple  Kind = "tuple"  // Items, one for each of Type.Fields
	POJO   Kind = "pojo"   // Items, one for each of Type.Fields
	List   Kind = "list"   // Items; also arrays and sets
	Map    Kind = "map"    // Items: keys and values in turn
	Opaque Kind = "opaque" // Bytes, as Flink stored them

	Void         Kind = "void"          // the namespace outside windows; always null
	GlobalWindow Kind = "global_window" // always null
)

// Reason says why a type is [Opaque].
type Reason string

// The reasons for which only Java can decode a value.
const (
	Kryo     Reason = "kryo"
	Custom   Reason = "custom"
	Subclass Reason = "subclass"
)

// Type describes what one of Flink's serializers writes. It is read-only.
type Type struct {
	Kind Kind
	// Class is the Java class of a POJO, a tuple or an enum. For an opaque type
	// it is the data's class, or the serializer snapshot's if Reason is Custom.
	Class  string
	Reason Reason
	// Nullable is set if Flink wrapped the type to admit null. Strings, POJOs,
	// their fields and most collections' elements admit it anyway.
	Nullable bool

	Key       *Type    // of a map
	Elem      *Type    // a list's element, or a map's value
	Fields    []Field  // of a POJO, or of a tuple (f0, f1, ...)
	Constants []string // of an enum
	// Subclasses are the subclasses of a POJO that the savepoint describes.
	Subclasses []Field

	registered int      // how many of Subclasses, from the first, have a tag
	padding    int      // bytes that follow the flag of a Nullable null
	elemFlag   nullFlag // precedes each Elem
	wrapper    wrapper
}

// Field is a named part of a type.
type Field struct {
	Name string
	Type *Type
}

// nullFlag is the way in which a container marks a null.
type nullFlag int

const (
	noFlag nullFlag = iota
	trueIfNull
	trueIfPresent
)

// wrapper marks the pairs that belong to Flink, and not to the user's type.
type wrapper int

const (
	ttlWrapper   wrapper = iota + 1 // timestamp, value
	timerWrapper                    // key, namespace
)

var longType = &Type{Kind: Long}

var fixedSizes = map[Kind]int{
	Bool: 1, Byte: 1, Short: 2, Char: 2, Int: 4, Long: 8, Float: 4, Double: 8,
	Enum: 4, Window: 16, Void: 1, GlobalWindow: 1,
}

// fixedSize returns the length of every value of the type, or 0 if it varies.
func (t *Type) fixedSize() int {
	switch {
	case t.Nullable && t.padding == 0:
		return 0
	case t.Nullable:
		return 1 + t.padding
	case t.Kind != Tuple:
		return fixedSizes[t.Kind]
	}
	total := 0
	for _, field := range t.Fields {
		size := field.Type.fixedSize()
		if size == 0 {
			return 0
		}
		total += size
	}
	return total
}

// FirstOpaque returns the first opaque type that t is or contains, or nil.
// The receiver may be nil.
func (t *Type) FirstOpaque() *Type {
	if t == nil || t.Kind == Opaque {
		return t
	}
	parts := []*Type{t.Key, t.Elem}
	for _, fields := range [][]Field{t.Fields, t.Subclasses} {
		for _, field := range fields {
			parts = append(parts, field.Type)
		}
	}
	return firstOpaque(parts...)
}

func firstOpaque(types ...*Type) *Type {
	for _, t := range types {
		if opaque := t.FirstOpaque(); opaque != nil {
			return opaque
		}
	}
	return nil
}

// String describes the type for people, as in "map<string, list<long?>>".
func (t *Type) String() string {
	if t == nil {
		return "none"
	}
	text := string(t.Kind)
	switch t.Kind {
	case Opaque:
		text = string(t.Reason) + "(" + t.Class + ")"
	case Enum:
		text += "(" + t.Class + ")"
	case List:
		text += "<" + t.Elem.String() + ">"
	case Map:
		text += "<" + t.Key.String() + ", " + t.Elem.String() + ">"
	case Tuple, POJO:
		fields := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			if fields[i] = field.Type.String(); t.Kind == POJO {
				fields[i] = field.Name + " " + fields[i]
			}
		}
		if t.Kind == POJO {
			text = t.Class
		}
		text += "{" + strings.Join(fields, ", ") + "}"
	default:
	}
	if t.Nullable {
		text += "?"
	}
	return text
}

// Value is a decoded Java value; the zero Value is null. The [Kind] of its Type
// says which field holds the content. That Type differs from the declared one
// for an instance of a subclass, and for a value with an opaque part: such a
// value is opaque as a whole, since the end of the part cannot be found.
type Value struct {
	Type  *Type
	Int   int64
	Bytes []byte
	Items []Value
}

// IsNull reports whether v is null, a void namespace or a global window.
func (v Value) IsNull() bool { return v.Type == nil }

// IsOpaque reports whether v could not be decoded.
func (v Value) IsOpaque() bool { return v.Type != nil && v.Type.Kind == Opaque }

// Text returns the content of a String, or the name of an Enum's constant.
func (v Value) Text() string {
	if v.Type != nil && v.Type.Kind == Enum {
		return v.Type.Constants[v.Int]
	}
	return string(v.Bytes)
}

// Float32 returns the content of a Float.
func (v Value) Float32() float32 { return math.Float32frombits(uint32(v.Int)) }

// Float64 returns the content of a Double.
func (v Value) Float64() float64 { return math.Float64frombits(uint64(v.Int)) }
