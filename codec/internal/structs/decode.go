package structs

import (
	"errors"
	"reflect"
	"time"
	"unsafe"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// Decode reads data into the zero value at p, which is of the plan's type.
// Stored fields that the type lacks are passed over, and the others stay zero.
func (plan *Plan) Decode(data []byte, p unsafe.Pointer) error {
	r := tagged.NewReader(data)
	if err := decode(&r, plan.root, p); err != nil {
		return err
	}
	return r.Finish()
}

var errLongArray = errors.New("the stored array is longer than its type")

func decode(r *tagged.Reader, n *node, p unsafe.Pointer) error {
	switch n.op {
	case opBool:
		*(*bool)(p) = r.Bool()
	case opInt:
		tagged.Store(p, n.size, uint64(r.Int(8*int(n.size))))
	case opUint:
		tagged.Store(p, n.size, r.Uint(8*int(n.size)))
	case opFloat32:
		*(*float32)(p) = r.Float32()
	case opFloat64:
		*(*float64)(p) = r.Float64()
	case opString:
		*(*string)(p) = r.Text()
	case opBytes:
		if !r.Take(tagged.Nil) {
			*(*[]byte)(p) = r.Bytes()
		}
	case opByteArray:
		if data := r.Bytes(); copy(unsafe.Slice((*byte)(p), n.size), data) < len(data) {
			return errLongArray
		}
	case opTime:
		*(*time.Time)(p) = timeOf(r.Time())
	case opMethods:
		if r.Take(tagged.Nil) {
			break
		}
		if data := r.Bytes(); r.Err() == nil {
			return n.methods.Unmarshal(reflect.NewAt(n.goType, p).Interface(), data)
		}
	default:
		return decodeNested(r, n, p)
	}
	return r.Err()
}

func decodeNested(r *tagged.Reader, n *node, p unsafe.Pointer) (err error) {
	switch {
	case !r.Enter():
	case n.op == opStruct:
		err = decodeStruct(r, n, p)
	case n.op == opArray:
		err = decodeArray(r, n, p)
	case r.Take(tagged.Nil):
	case n.op == opPointer:
		r.Take(tagged.Pointer) // absent if the field was no pointer when it was stored
		target := reflect.New(n.goType.Elem()).UnsafePointer()
		*(*unsafe.Pointer)(p) = target
		err = decode(r, n.elem, target)
	case n.op == opSlice:
		err = decodeSlice(r, n, reflect.NewAt(n.goType, p).Elem())
	default:
		err = decodeMap(r, n, reflect.NewAt(n.goType, p).Elem())
	}
	if r.Leave(); err != nil {
		return err
	}
	return r.Err()
}

func decodeStruct(r *tagged.Reader, n *node, p unsafe.Pointer) error {
	if size := n.flat.Decode(r.Rest(), p); size > 0 {
		r.Advance(size)
		return nil
	}
	next := 0
	for left := r.Struct(); left > 0 && r.Err() == nil; left-- {
		// Nearly always, the fields come in the order of the type.
		if id := r.ID(); next == len(n.fields) || n.fields[next].id != id {
			index, known := n.byID[id]
			if !known {
				r.Skip()
				continue
			}
			next = index
		}
		f := &n.fields[next]
		if err := decode(r, f.node, unsafe.Add(p, f.offset)); err != nil {
			return shape.In(f.name, err)
		}
		next++
	}
	return nil
}

func decodeArray(r *tagged.Reader, n *node, p unsafe.Pointer) error {
	r.Expect(tagged.List)
	for i := 0; r.More(); i++ {
		if i == n.shape.Size {
			return errLongArray
		}
		if err := decode(r, n.elem, unsafe.Add(p, uintptr(i)*n.elem.size)); err != nil {
			return err
		}
	}
	return nil
}

// decodeSlice grows the slice as its elements come, so no stored length decides an allocation.
func decodeSlice(r *tagged.Reader, n *node, slice reflect.Value) error {
	r.Expect(tagged.List)
	slice.Set(reflect.MakeSlice(n.goType, 0, 0))
	for i := 0; r.More(); i++ {
		if i == slice.Cap() {
			slice.Grow(max(i, 1, smallSlice/max(1, int(n.elem.size))))
		}
		slice.SetLen(i + 1)
		if err := decode(r, n.elem, unsafe.Add(slice.UnsafePointer(), uintptr(i)*n.elem.size)); err != nil {
			return err
		}
	}
	return nil
}

// smallSlice is the bytes that a slice starts with.
const smallSlice = 64

func decodeMap(r *tagged.Reader, n *node, m reflect.Value) error {
	r.Expect(tagged.Map)
	m.Set(reflect.MakeMap(n.goType))
	key, value := reflect.New(n.goType.Key()), reflect.New(n.goType.Elem())
	for count := 1; r.More(); count++ {
		key.Elem().SetZero()
		value.Elem().SetZero()
		if err := decode(r, n.key, key.UnsafePointer()); err != nil {
			return err
		}
		if err := decode(r, n.elem, value.UnsafePointer()); err != nil {
			return err
		}
		if m.SetMapIndex(key.Elem(), value.Elem()); m.Len() != count {
			return errors.New("two stored keys of the map are equal")
		}
	}
	return nil
}
