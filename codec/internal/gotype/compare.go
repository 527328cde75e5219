package gotype

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// Comparison finds what a codec has lost of a value. It takes nil and empty as
// equal, and times by their instant. A type that marshals itself is judged by its
// Equal or Cmp method, if it has one.
type Comparison struct {
	// Key compares everything. Otherwise the unexported fields of a type that marshals
	// itself are its own business, and so with JSON is a field tagged `json:"-"`.
	Key bool
	// JSON says that package json did the encoding, which uses fewer of a type's methods.
	JSON bool
	// OneForm refuses what has a second encoding: -0, and a time that is not in UTC.
	OneForm bool
	// AnyText passes a string that has lost only bytes that are not UTF-8.
	AnyText bool

	depth int
	// copied is set within a map's value, where package json calls no method of a pointer.
	copied bool
}

var (
	errNotUTC       = errors.New("an equal time in another zone would be another key; use its UTC method, or codec.Struct")
	errNegativeZero = errors.New("-0 would be another key than 0; use codec.Struct")

	rawJSONType = reflect.TypeFor[json.RawMessage]()
)

// Lost returns the first difference between two pointers' targets, or nil.
func (c Comparison) Lost(written, read any) error {
	return c.compare(reflect.ValueOf(written).Elem(), reflect.ValueOf(read).Elem())
}

// compare takes addressable values of one type.
func (c Comparison) compare(a, b reflect.Value) error {
	if c.depth++; c.depth > 4*tagged.MaxDepth {
		return tagged.ErrTooDeep
	}
	t := a.Type()
	switch {
	case IsTime(t):
		return c.times(*(*time.Time)(a.Addr().UnsafePointer()), *(*time.Time)(b.Addr().UnsafePointer()))
	case t == rawJSONType && c.JSON && !c.Key:
		x, _ := json.Marshal(a.Interface()) // a was marshalled before, and b unmarshalled
		y, _ := json.Marshal(b.Interface())
		return differ(!bytes.Equal(x, y), a, b)
	}
	marshals := c.marshals(t)
	if marshals {
		if equal, asked := ownVerdict(a, b); asked {
			return differ(!equal, a, b)
		}
	}
	switch t.Kind() {
	case reflect.Struct:
		return c.fields(a, b, marshals)
	case reflect.Pointer, reflect.Interface:
		return c.targets(a, b)
	case reflect.Slice, reflect.Array:
		return c.elements(a, b)
	case reflect.Map:
		return c.entries(a, b)
	case reflect.Float32, reflect.Float64:
		x, y := a.Float(), b.Float()
		if c.OneForm && y == 0 && math.Signbit(y) {
			return errNegativeZero
		}
		return differ(x != y && (!math.IsNaN(x) || !math.IsNaN(y)), a, b)
	case reflect.String:
		return differ(a.String() != b.String() && (!c.AnyText || string([]rune(a.String())) != b.String()), a, b)
	case reflect.Func:
		return differ(a.IsNil() != b.IsNil(), a, b)
	default:
		return differ(!a.Equal(b), a, b)
	}
}

func (c Comparison) marshals(t reflect.Type) bool {
	if t.PkgPath() == "" || reflect.PointerTo(t).NumMethod() == 0 {
		return false
	}
	if !c.JSON {
		return MethodsOf(t) != nil
	}
	m := jsonMethodsOf(t)
	return m != nil && m.suit(t) && (!c.copied || t.Implements(m.marshaler))
}

func differ(different bool, a, b reflect.Value) error {
	if !different {
		return nil
	}
	return fmt.Errorf("%s would be read back as %s", describe(a), describe(b))
}

// describe prints nothing that could be cyclic.
func describe(v reflect.Value) string {
	if v.Kind() == reflect.Interface && !v.IsNil() {
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.String:
		return fmt.Sprintf("%.40q", v.String())
	case Scalar(v.Type()) != nil:
		return fmt.Sprintf("%v(%v)", v.Type(), v)
	case v.IsZero():
		return fmt.Sprintf("the zero %v", v.Type())
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		return fmt.Sprintf("a %v of %d", v.Type(), v.Len())
	}
	return fmt.Sprintf("a value of type %v", v.Type())
}

func (c Comparison) times(a, b time.Time) error {
	if _, offset := b.Zone(); c.OneForm && offset != 0 {
		return errNotUTC
	}
	if !a.Equal(b) {
		return fmt.Errorf("%v would be read back as %v", a, b)
	}
	return nil
}

// ownVerdict asks the type's Equal or Cmp method.
func ownVerdict(a, b reflect.Value) (equal, asked bool) {
	for _, method := range []reflect.Value{a.Addr().MethodByName("Equal"), a.Addr().MethodByName("Cmp")} {
		if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
			continue
		}
		for _, other := range []reflect.Value{b, b.Addr()} {
			if method.Type().In(0) != other.Type() {
				continue
			}
			switch result := method.Call([]reflect.Value{other})[0]; {
			case result.Kind() == reflect.Bool:
				return result.Bool(), true
			case result.CanInt():
				return result.Int() == 0, true
			}
		}
	}
	return false, false
}

func (c Comparison) fields(a, b reflect.Value, marshals bool) error {
	for i := range a.NumField() {
		field := a.Type().Field(i)
		if field.Name == "_" || !c.Key && (c.JSON && field.Tag.Get("json") == "-" || marshals && !field.IsExported()) {
			continue
		}
		if err := c.compare(unlock(a.Field(i)), unlock(b.Field(i))); err != nil {
			return shape.In(field.Name, err)
		}
	}
	return nil
}

// unlock lets an unexported field be used as an exported one can.
func unlock(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	return clone
}

func (c Comparison) targets(a, b reflect.Value) error {
	switch {
	case a.IsNil() || b.IsNil():
		return differ(a.IsNil() != b.IsNil(), a, b)
	case a.Elem().Type() != b.Elem().Type():
		return differ(true, a, b)
	case a.Kind() == reflect.Pointer && a.UnsafePointer() == b.UnsafePointer():
		return nil
	}
	c.copied = a.Kind() == reflect.Interface
	return c.compare(addressable(a.Elem()), addressable(b.Elem()))
}

func (c Comparison) elements(a, b reflect.Value) error {
	if a.Len() != b.Len() {
		return differ(true, a, b)
	}
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return differ(!bytes.Equal(a.Bytes(), b.Bytes()), a, b)
	}
	c.copied = c.copied && a.Kind() == reflect.Array
	for i := range a.Len() {
		if err := c.compare(a.Index(i), b.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (c Comparison) entries(a, b reflect.Value) error {
	if a.Len() != b.Len() {
		return differ(true, a, b)
	}
	c.copied = true
	find := b.MapIndex
	if IsTime(a.Type().Key()) {
		find = byInstant(b)
	}
	for key, value := range a.Seq2() {
		other := find(key)
		if !other.IsValid() {
			return fmt.Errorf("a map key, %s, would not be found again", describe(key))
		}
		if err := c.compare(addressable(value), addressable(other)); err != nil {
			return err
		}
	}
	return nil
}

// byInstant indexes a map whose keys are times, of which == compares more than any codec keeps.
func byInstant(m reflect.Value) func(key reflect.Value) reflect.Value {
	instant := func(key reflect.Value) time.Time { return key.Convert(timeType).Interface().(time.Time).UTC() }
	values := make(map[time.Time]reflect.Value, m.Len())
	for key, value := range m.Seq2() {
		values[instant(key)] = value
	}
	return func(key reflect.Value) reflect.Value { return values[instant(key)] }
}

// IsPlain reports whether two values of t that are == have nothing left to compare.
func IsPlain(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return IsPlain(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !IsPlain(field.Type) {
				return false
			}
		}
		return true
	default:
		scalar := Scalar(t)
		return scalar != nil && scalar.Kind != shape.Float
	}
}
