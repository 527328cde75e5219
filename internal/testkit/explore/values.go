package explore

import (
	"encoding/binary"
	"reflect"
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// Sum is a fingerprint. Among a billion states, the odds that two share one are below 1 in 10^20.
type Sum = xxh3.Uint128

// Values copies and fingerprints values whose types are not recursive. A pointer
// counts as what it points to, an interface only as nil or not, and a field tagged
// `explore:"-"` as nothing. It is not safe for concurrent use.
type Values struct {
	// Immutable types are shared between copies. Ignored ones are also left out of fingerprints.
	Immutable, Ignored []reflect.Type

	layouts map[reflect.Type]*layout
	buffer  []byte
}

// layout is what reflection says of a type, worked out once.
type layout struct {
	typ       reflect.Type
	kind      reflect.Kind
	size      uintptr
	key, elem *layout
	// fields are those of a struct, or the elements of an array.
	fields []field
	// deep says that assignment would share memory that may change.
	deep bool
}

type field struct {
	offset uintptr
	*layout
}

func (v *Values) layoutOf(t reflect.Type) *layout {
	if l := v.layouts[t]; l != nil {
		return l
	}
	l := &layout{typ: t, kind: t.Kind(), size: t.Size()}
	switch {
	case slices.Contains(v.Ignored, t):
		l.kind = reflect.Struct
	case l.kind == reflect.Map:
		l.key, l.elem, l.deep = v.layoutOf(t.Key()), v.layoutOf(t.Elem()), true
	case l.kind == reflect.Pointer || l.kind == reflect.Slice:
		l.elem, l.deep = v.layoutOf(t.Elem()), true
	case l.kind == reflect.Array:
		for i := range uintptr(t.Len()) {
			l.fields = append(l.fields, field{i * t.Elem().Size(), v.layoutOf(t.Elem())})
		}
	case l.kind == reflect.Struct:
		for f := range t.Fields() {
			if f.Tag.Get("explore") != "-" {
				l.fields = append(l.fields, field{f.Offset, v.layoutOf(f.Type)})
			}
		}
	}
	l.deep = (l.deep || slices.ContainsFunc(l.fields, func(f field) bool { return f.deep })) && !slices.Contains(v.Immutable, t)
	if v.layouts == nil {
		v.layouts = map[reflect.Type]*layout{}
	}
	v.layouts[t] = l
	return l
}

// Clone returns a deep copy. Two pointers to one value come to point to two, unless their type is immutable.
func Clone[T any](v *Values, value *T) *T {
	clone := *value
	v.layoutOf(reflect.TypeFor[T]()).unshare(reflect.ValueOf(&clone).Elem())
	return &clone
}

// unshare replaces whatever an addressable value refers to with a copy.
func (l *layout) unshare(value reflect.Value) {
	if !l.deep || l.elem != nil && value.IsNil() {
		return
	}
	switch l.kind {
	case reflect.Pointer:
		value.Set(l.elem.copyOf(value.Elem()).Addr())
	case reflect.Slice:
		value.Set(reflect.AppendSlice(reflect.MakeSlice(l.typ, 0, value.Len()), value))
		for i := range value.Len() {
			l.elem.unshare(value.Index(i))
		}
	case reflect.Map:
		clone := reflect.MakeMap(l.typ)
		for entry := value.MapRange(); entry.Next(); {
			clone.SetMapIndex(entry.Key(), l.elem.copyOf(entry.Value()))
		}
		value.Set(clone)
	default:
		for _, f := range l.fields {
			if f.deep {
				f.unshare(reflect.NewAt(f.typ, unsafe.Add(value.Addr().UnsafePointer(), f.offset)).Elem())
			}
		}
	}
}

func (l *layout) copyOf(value reflect.Value) reflect.Value {
	clone := reflect.New(l.typ).Elem()
	clone.Set(value)
	l.unshare(clone)
	return clone
}

// Fingerprint returns the same sum for values that are deeply equal.
func Fingerprint[T any](v *Values, value *T) Sum {
	v.buffer = v.layoutOf(reflect.TypeFor[T]()).encode(v.buffer[:0], unsafe.Pointer(value))
	return xxh3.Hash128(v.buffer)
}

// encode is the search's inner loop, and runs on one goroutine, so the race detector is kept out of it.
//
//go:norace
//go:nocheckptr
func (l *layout) encode(dst []byte, at unsafe.Pointer) []byte {
	switch l.kind {
	case reflect.Struct, reflect.Array:
		for _, f := range l.fields {
			dst = f.encode(dst, unsafe.Add(at, f.offset))
		}
	case reflect.String:
		dst = append(binary.AppendUvarint(dst, uint64(len(*(*string)(at)))), *(*string)(at)...)
	case reflect.Slice:
		header := *(*[]byte)(at)
		dst = binary.AppendUvarint(dst, uint64(len(header)))
		for i := range uintptr(len(header)) {
			dst = l.elem.encode(dst, unsafe.Add(unsafe.Pointer(unsafe.SliceData(header)), i*l.elem.size))
		}
	case reflect.Pointer, reflect.Interface:
		target := *(*unsafe.Pointer)(at)
		if target == nil {
			return append(dst, 0)
		}
		if dst = append(dst, 1); l.elem != nil {
			dst = l.elem.encode(dst, target)
		}
	case reflect.Map:
		dst = l.encodeMap(dst, reflect.NewAt(l.typ, at).Elem())
	default:
		dst = append(dst, unsafe.Slice((*byte)(at), l.size)...)
	}
	return dst
}

// encodeMap adds the entries' sums up, so that their order does not matter.
func (l *layout) encodeMap(dst []byte, value reflect.Value) []byte {
	var total Sum
	if value.Len() > 0 {
		key, elem := reflect.New(l.key.typ), reflect.New(l.elem.typ)
		for entry := value.MapRange(); entry.Next(); {
			key.Elem().SetIterKey(entry)
			elem.Elem().SetIterValue(entry)
			sum := xxh3.Hash128(l.elem.encode(l.key.encode(dst[len(dst):], key.UnsafePointer()), elem.UnsafePointer()))
			total.Hi, total.Lo = total.Hi+sum.Hi, total.Lo+sum.Lo
		}
	}
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, total.Hi), total.Lo)
}

// Part is a piece of a state that the states after it share until one changes it.
// The zero value holds nothing. Seal it before it is assigned or fingerprinted.
type Part[T any] struct {
	value *T `explore:"-"`
	sum   Sum
	open  bool
}

// NewPart returns an unsealed part that owns value.
func NewPart[T any](value *T) Part[T] { return Part[T]{value: value, open: true} }

// Read returns the value, or nil. The caller must not change it.
func (p *Part[T]) Read() *T { return p.value }

// Edit returns the value, which the caller may change until Seal.
func (p *Part[T]) Edit(v *Values) *T {
	if !p.open {
		p.value, p.open = Clone(v, p.value), true
	}
	return p.value
}

// Seal ends the changes.
func (p *Part[T]) Seal(v *Values) {
	if p.open {
		p.sum, p.open = Fingerprint(v, p.value), false
	}
}
