package flink

import (
	"bytes"
	"slices"
	"unsafe"
)

// The flags that begin a POJO.
const (
	pojoNull           = 1
	pojoExact          = 2
	pojoNamedSubclass  = 4
	pojoTaggedSubclass = 8
)

const (
	valueSize = int64(unsafe.Sizeof(Value{}))
	// maxPrealloc is as many items as a count is trusted for.
	maxPrealloc = 256
)

// reachedOpaque unwinds the decoding of a value. It never leaves wholeValue.
type reachedOpaque struct{ part *Type }

func (reachedOpaque) Error() string { return "opaque value" }

// wholeValue decodes a value and also returns its stored bytes, borrowed. An
// opaque value takes all the bytes that remain, which are kept only on request.
func (d *decoder) wholeValue(t *Type, keepOpaque bool) (Value, []byte) {
	d.mark, d.budget = d.pos, d.limit
	defer func() { d.mark = unmarked }()
	value := d.value(t)
	if opaque, ok := d.err.(reachedOpaque); ok { //nolint:errorlint // never wrapped, and errors.As would allocate
		d.err = nil
		if !keepOpaque {
			d.mark = unmarked
			d.skipRest()
			return Value{Type: opaque.part}, nil
		}
		if d.left > d.limit && !d.estimate {
			d.failTooLarge()
		}
		if d.skipRest(); d.err == nil {
			value = Value{Type: opaque.part, Bytes: bytes.Clone(d.buf[d.mark:d.pos])}
		}
	}
	return value, d.buf[d.mark:d.pos:d.pos]
}

// spend charges memory to the current value, and reports whether to go on.
func (d *decoder) spend(size int64) bool {
	if d.budget -= size; d.budget < 0 {
		d.failTooLarge()
	}
	return d.err == nil
}

// value recurses no deeper than t, whose depth the snapshot reader bounds.
func (d *decoder) value(t *Type) Value {
	if t.Nullable && d.bool() {
		d.take(t.padding)
		return Value{}
	}
	v := Value{Type: t}
	switch t.Kind {
	case Bool:
		if d.bool() {
			v.Int = 1
		}
	case Byte:
		v.Int = int64(int8(d.u8()))
	case Short:
		v.Int = int64(int16(d.u16()))
	case Char:
		v.Int = int64(d.u16())
	case Int:
		v.Int = int64(d.i32())
	case Float:
		v.Int = int64(d.unsigned(4))
	case Long, Double:
		v.Int = d.i64()
	case String:
		length := d.varint(31)
		if length == 0 {
			return Value{}
		}
		if n := d.checkCount(length-1, 1); d.spend(int64(n)) {
			v.Bytes = d.units(n)
		}
	case Bytes:
		if n := d.count(1); d.spend(int64(n)) {
			v.Bytes = bytes.Clone(d.take(n))
		}
	case Enum:
		if v.Int = int64(d.i32()); v.Int < 0 || v.Int >= int64(len(t.Constants)) {
			d.failf("enum %q has no constant %d", t.Class, v.Int)
		}
	case Void, GlobalWindow:
		if b := d.u8(); b != 0 {
			d.failf("an empty namespace is stored as %d, not 0", b)
		}
		return Value{}
	case Window:
		d.spend(2 * valueSize)
		v.Items = []Value{d.value(longType), d.value(longType)}
	case Tuple:
		v.Items = d.fields(t, noFlag)
	case POJO:
		return d.pojo(t)
	case List, Map:
		v.Items = d.collection(t)
	case Opaque:
		d.fail(reachedOpaque{t})
	}
	return v
}

func (d *decoder) flagged(t *Type, flag nullFlag) Value {
	if flag != noFlag && d.bool() == (flag == trueIfNull) {
		return Value{}
	}
	return d.value(t)
}

func (d *decoder) fields(t *Type, flag nullFlag) []Value {
	if !d.spend(int64(len(t.Fields)) * valueSize) {
		return nil
	}
	items := make([]Value, len(t.Fields))
	for i := 0; i < len(items) && d.err == nil; i++ {
		items[i] = d.flagged(t.Fields[i].Type, flag)
	}
	return items
}

func (d *decoder) collection(t *Type) []Value {
	n := int64(d.count(1))
	if t.Kind == Map {
		n *= 2
	}
	if !d.spend(n * valueSize) {
		return nil
	}
	items := make([]Value, 0, min(n, maxPrealloc))
	for int64(len(items)) < n && d.err == nil {
		if t.Kind == Map {
			items = append(items, d.value(t.Key))
		}
		items = append(items, d.flagged(t.Elem, t.elemFlag))
	}
	return items
}

func (d *decoder) pojo(t *Type) Value {
	switch flag := d.u8(); flag {
	case pojoNull:
	case pojoExact:
		return Value{Type: t, Items: d.fields(t, trueIfNull)}
	case pojoNamedSubclass:
		class := d.utf()
		if i := slices.IndexFunc(t.Subclasses, func(f Field) bool { return f.Name == class }); i >= 0 {
			return d.value(t.Subclasses[i].Type)
		}
		d.fail(reachedOpaque{&Type{Kind: Opaque, Reason: Subclass, Class: class}})
	case pojoTaggedSubclass:
		tag := d.u8()
		if tag < t.registered {
			return d.value(t.Subclasses[tag].Type)
		}
		d.failf("POJO %q has no registered subclass %d", t.Class, tag)
	default:
		d.failf("POJO %q begins with the unknown flag %d", t.Class, flag)
	}
	return Value{}
}
