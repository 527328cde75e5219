package structs

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
	"github.com/cairn-state/cairn/statebackend"
)

// Append appends the value at p, which is of the plan's type. As a key, equal values have equal bytes.
func (plan *Plan) Append(dst []byte, p unsafe.Pointer, key bool) ([]byte, error) {
	e := encoder{key: key, limit: len(dst) + statebackend.MaxUserValueSize}
	return e.append(dst, plan.root, p)
}

type encoder struct {
	key   bool
	depth int
	// limit stops a value whose shared pointers unfold to more than memory holds.
	limit int
}

var errTooLarge = fmt.Errorf("the value is %w: it is cyclic, or takes more than %d bytes", statebackend.ErrTooLarge, statebackend.MaxUserValueSize)

func (e *encoder) append(dst []byte, n *node, p unsafe.Pointer) ([]byte, error) {
	switch n.op {
	case opBool:
		return tagged.AppendBool(dst, *(*bool)(p)), nil
	case opInt:
		return tagged.AppendInt(dst, tagged.LoadInt(p, n.size)), nil
	case opUint:
		return tagged.AppendUint(dst, tagged.LoadUint(p, n.size)), nil
	case opFloat32:
		return tagged.AppendFloat32(dst, loadFloat32(p, e.key)), nil
	case opFloat64:
		return tagged.AppendFloat64(dst, loadFloat64(p, e.key)), nil
	case opString:
		return tagged.AppendString(dst, *(*string)(p)), nil
	case opBytes:
		if *(*[]byte)(p) == nil && !e.key {
			return append(dst, tagged.Nil), nil
		}
		return tagged.AppendBytes(dst, *(*[]byte)(p)), nil
	case opByteArray:
		return tagged.AppendBytes(dst, unsafe.Slice((*byte)(p), n.size)), nil
	case opTime:
		return tagged.AppendTime(dst, instantOf(*(*time.Time)(p), e.key)), nil
	case opMethods:
		return e.appendMarshalled(dst, n, p)
	default:
		return e.appendNested(dst, n, p)
	}
}

func loadFloat64(p unsafe.Pointer, key bool) float64 {
	if key {
		return tagged.KeyFloat(*(*float64)(p))
	}
	return *(*float64)(p)
}

func loadFloat32(p unsafe.Pointer, key bool) float32 {
	if key {
		return float32(tagged.KeyFloat(float64(*(*float32)(p))))
	}
	return *(*float32)(p)
}

func (e *encoder) appendNested(dst []byte, n *node, p unsafe.Pointer) (_ []byte, err error) {
	switch e.depth++; {
	case e.depth > tagged.MaxDepth:
		err = tagged.ErrTooDeep
	case len(dst) > e.limit:
		err = errTooLarge
	case n.op == opStruct:
		if out, ok := n.flat.Append(dst, p, e.key); ok {
			dst = out
			break
		}
		dst = tagged.AppendStruct(dst, len(n.fields))
		for i := range n.fields {
			f := &n.fields[i]
			if dst, err = e.append(tagged.AppendID(dst, f.id), f.node, unsafe.Add(p, f.offset)); err != nil {
				return nil, shape.In(f.name, err)
			}
		}
	case n.op == opArray:
		dst, err = e.appendList(dst, n.elem, p, n.shape.Size)
	case *(*unsafe.Pointer)(p) == nil && (n.op == opPointer || !e.key): // a slice or a map also begins with a pointer
		dst = append(dst, tagged.Nil)
	case n.op == opPointer:
		dst, err = e.append(append(dst, tagged.Pointer), n.elem, *(*unsafe.Pointer)(p))
	case n.op == opSlice:
		slice := reflect.NewAt(n.goType, p).Elem()
		dst, err = e.appendList(dst, n.elem, slice.UnsafePointer(), slice.Len())
	default:
		dst, err = e.appendMap(dst, n, reflect.NewAt(n.goType, p).Elem())
	}
	e.depth--
	return dst, err
}

func (e *encoder) appendList(dst []byte, elem *node, first unsafe.Pointer, length int) (_ []byte, err error) {
	dst = append(dst, tagged.List)
	for i := range uintptr(length) {
		if len(dst) > e.limit {
			return nil, errTooLarge
		}
		if dst, err = e.append(dst, elem, unsafe.Add(first, i*elem.size)); err != nil {
			return nil, err
		}
	}
	return append(dst, tagged.End), nil
}

// appendMap sorts the entries by their encoded keys.
func (e *encoder) appendMap(dst []byte, n *node, m reflect.Value) (_ []byte, err error) {
	dst = append(dst, tagged.Map)
	type entry struct{ start, value, end int }
	entries, start := make([]entry, 0, m.Len()), len(dst)
	key, value := reflect.New(n.goType.Key()), reflect.New(n.goType.Elem())
	for i := m.MapRange(); i.Next(); {
		if len(dst) > e.limit {
			return nil, errTooLarge
		}
		key.Elem().SetIterKey(i)
		value.Elem().SetIterValue(i)
		at := entry{start: len(dst) - start}
		if dst, err = e.append(dst, n.key, key.UnsafePointer()); err != nil {
			return nil, err
		}
		at.value = len(dst) - start
		if dst, err = e.append(dst, n.elem, value.UnsafePointer()); err != nil {
			return nil, err
		}
		at.end = len(dst) - start
		entries = append(entries, at)
	}
	if len(entries) > 1 {
		unsorted := bytes.Clone(dst[start:])
		compare := func(a, b entry) int { return bytes.Compare(unsorted[a.start:a.value], unsorted[b.start:b.value]) }
		slices.SortFunc(entries, compare)
		dst = dst[:start]
		for i, at := range entries {
			if i > 0 && compare(entries[i-1], at) == 0 {
				return nil, errors.New("two keys of the map would be read back as one")
			}
			dst = append(dst, unsorted[at.start:at.end]...)
		}
	}
	return append(dst, tagged.End), nil
}

// appendMarshalled reads back what the type's method gave, since nothing else is known of it.
func (e *encoder) appendMarshalled(dst []byte, n *node, p unsafe.Pointer) ([]byte, error) {
	written, read := reflect.NewAt(n.goType, p), reflect.New(n.goType).Interface()
	// Many types cannot marshal their zero value, or read what it gives.
	if !e.key && written.Elem().IsZero() {
		return append(dst, tagged.Nil), nil
	}
	data, err := n.methods.Marshal(written.Interface())
	if err != nil {
		return nil, err
	}
	dst = tagged.AppendBytes(dst, data)
	if err := n.methods.Unmarshal(read, bytes.Clone(data)); err != nil {
		return nil, fmt.Errorf("%v cannot read what it wrote: %w", n.goType, err)
	}
	return dst, gotype.Comparison{Key: e.key}.Lost(written.Interface(), read)
}
