package structs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/testkit/anytype"
)

func plan(t *rapid.T, of reflect.Type) *Plan {
	p, err := PlanOf(of)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func encode(t *rapid.T, v reflect.Value, key bool) []byte {
	data, err := plan(t, v.Type()).Append(nil, v.Addr().UnsafePointer(), key)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decodeAs(t *rapid.T, as reflect.Type, data []byte) reflect.Value {
	v := reflect.New(as)
	if err := plan(t, as).Decode(data, v.UnsafePointer()); err != nil {
		t.Fatal(err)
	}
	return v.Elem()
}

// compare orders values as keys should be. If exact, it also tells apart what only a value keeps.
func compare(a, b reflect.Value, exact bool) int {
	flag := func(x, y bool) int { return cmp.Compare(fmt.Sprint(x), fmt.Sprint(y)) }
	if x, ok := a.Interface().(time.Time); ok {
		y := b.Interface().(time.Time)
		return cmp.Or(x.Compare(y), flag(exact && x.String() != y.String(), false))
	}
	if x, ok := a.Interface().(netip.Addr); ok {
		return x.Compare(b.Interface().(netip.Addr))
	}
	var parts [2][]reflect.Value
	switch kind := a.Kind(); {
	case kind == reflect.Bool:
		return flag(a.Bool(), b.Bool())
	case a.CanInt():
		return cmp.Compare(a.Int(), b.Int())
	case a.CanUint():
		return cmp.Compare(a.Uint(), b.Uint())
	case a.CanFloat() && exact:
		return cmp.Compare(math.Float64bits(a.Float()), math.Float64bits(b.Float()))
	case a.CanFloat():
		return cmp.Or(flag(math.IsNaN(a.Float()), math.IsNaN(b.Float())), cmp.Compare(a.Float(), b.Float()))
	case kind == reflect.String:
		return cmp.Compare(a.String(), b.String())
	case exact && (kind == reflect.Slice || kind == reflect.Map) && a.IsNil() != b.IsNil():
		return 1
	default:
		parts[0], parts[1] = partsOf(a), partsOf(b)
	}
	return slices.CompareFunc(parts[0], parts[1], func(x, y reflect.Value) int { return compare(x, y, exact) })
}

func partsOf(v reflect.Value) (parts []reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			parts = append(parts, v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			parts = append(parts, v.Field(i))
		}
	case reflect.Map:
		for _, key := range slices.SortedFunc(v.Seq(), func(a, b reflect.Value) int { return compare(a, b, false) }) {
			parts = append(parts, key, v.MapIndex(key))
		}
	default:
		for i := range v.Len() {
			parts = append(parts, v.Index(i))
		}
	}
	return parts
}

func TestAnyValueComesBackExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		of := anytype.Struct(t, 4)
		for range 10 {
			want := anytype.Value(t, of)
			if got := decodeAs(t, of, encode(t, want, false)); compare(got, want, true) != 0 {
				t.Fatalf("%#v comes back as %#v", want, got)
			}
		}
	})
}

func TestKeysAreEqualAndSortAsTheirValuesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		of := anytype.Struct(t, rapid.IntRange(1, 3).Draw(t, "depth"))
		ordered := plan(t, of).Ordered
		var keys []reflect.Value
		for range 10 {
			key := anytype.Value(t, of)
			keys = append(keys, key, decodeAs(t, of, encode(t, key, true)))
			if compare(key, keys[len(keys)-1], false) != 0 {
				t.Fatalf("%#v comes back as another key", key)
			}
		}
		for _, a := range keys {
			for _, b := range keys {
				got, want := bytes.Compare(encode(t, a, true), encode(t, b, true)), compare(a, b, false)
				if (got == 0) != (want == 0) || ordered && got != want {
					t.Fatalf("%#v and %#v compare as %d, and their bytes as %d", a, b, want, got)
				}
			}
		}
	})
}

var wider = map[reflect.Type]reflect.Type{
	reflect.TypeFor[int8](): reflect.TypeFor[float32](), reflect.TypeFor[int16](): reflect.TypeFor[int64](),
	reflect.TypeFor[int32](): reflect.TypeFor[float64](), reflect.TypeFor[uint32](): reflect.TypeFor[int64](),
	reflect.TypeFor[float32](): reflect.TypeFor[float64](),
}

// evolve returns a later form of a type, and what one of its values should then be read as.
func evolve(t *rapid.T, old reflect.Type) (reflect.Type, func(reflect.Value) reflect.Value) {
	switch {
	case wider[old] != nil:
		return wider[old], func(v reflect.Value) reflect.Value { return v.Convert(wider[old]) }
	case old.Kind() == reflect.String:
		return reflect.PointerTo(old), func(v reflect.Value) reflect.Value { return reflect.ValueOf(new(v.String())) }
	case old.Kind() == reflect.Array && old.Elem().Kind() != reflect.Uint8:
		elem, convert := evolve(t, old.Elem())
		return reflect.SliceOf(elem), func(v reflect.Value) reflect.Value {
			next := reflect.MakeSlice(reflect.SliceOf(elem), 0, 0)
			for _, part := range partsOf(v) {
				next = reflect.Append(next, convert(part))
			}
			return next
		}
	case old.Kind() != reflect.Struct || old.Name() != "":
		return old, func(v reflect.Value) reflect.Value { return v }
	}
	fields := []reflect.StructField{{Name: "Added", Type: anytype.Type(t, 1), Tag: `cairn:",new"`}}
	converts := map[string]func(reflect.Value) reflect.Value{}
	for field := range old.Fields() {
		if rapid.IntRange(0, 3).Draw(t, "fate") < 3 {
			field.Type, converts[field.Name] = evolve(t, field.Type)
			fields = append(fields, field)
		}
	}
	next := reflect.StructOf(rapid.Permutation(fields).Draw(t, "order"))
	return next, func(v reflect.Value) reflect.Value {
		converted := reflect.New(next).Elem()
		for name, convert := range converts {
			converted.FieldByName(name).Set(convert(v.FieldByName(name)))
		}
		return converted
	}
}

func TestAnEvolvedTypeReadsOldValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		old := anytype.Struct(t, 3)
		next, convert := evolve(t, old)
		if _, err := shape.Evolve(plan(t, old).Shape(), plan(t, next).Shape()); err != nil {
			t.Fatal(err)
		}
		value := anytype.Value(t, old)
		if got, want := decodeAs(t, next, encode(t, value, false)), convert(value); compare(got, want, true) != 0 {
			t.Fatalf("%#v is read as %#v", value, got)
		}
	})
}

func TestAChangeThatIsAcceptedCanBeRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			old, next := anytype.Type(t, 2), anytype.Type(t, 2)
			if _, err := shape.Evolve(plan(t, old).Shape(), plan(t, next).Shape()); err == nil {
				decodeAs(t, next, encode(t, anytype.Value(t, old), false))
			}
		}
	})
}

// This is here for the sake of compare, which is no part of what it checks.
func TestJSONsChecksSeeExactlyWhatIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		of := anytype.Struct(t, 3)
		traits, err := gotype.StudyJSON(of)
		for i := 0; err == nil && i < 10; i++ {
			written, read := anytype.Value(t, of), reflect.New(of)
			data, err := json.Marshal(written.Addr().Interface())
			if err != nil || json.Unmarshal(data, read.Interface()) != nil {
				continue
			}
			lost := compare(written, read.Elem(), false) != 0
			if seen := (gotype.Comparison{JSON: true}).Lost(written.Addr().Interface(), read.Interface()); lost != (seen != nil) {
				t.Fatalf("%#v comes back as %#v, and the check says %v", written, read, seen)
			}
			if lost && !traits.MayLose && !bytes.Contains(data, []byte(`\ufffd`)) {
				t.Fatalf("%#v is not read back, and loses something", written)
			}
		}
	})
}

// The bytes that were cut off stay in memory, so a read past the end would find them.
func TestFlatStructsReadDamagedBytesAsAnyOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			of := anytype.Struct(t, 1)
			general := plan(t, of)
			general.root.flat = nil
			data := encode(t, anytype.Value(t, of), false)
			if at := rapid.IntRange(0, len(data)-1).Draw(t, "at"); rapid.Bool().Draw(t, "cut") {
				data = data[:at]
			} else {
				data[at] = rapid.Byte().Draw(t, "byte")
			}
			got, want := reflect.New(of), reflect.New(of)
			size := plan(t, of).Flat().Decode(data, got.UnsafePointer())
			if size > len(data) || size > 0 && (general.Decode(data[:size], want.UnsafePointer()) != nil || compare(got.Elem(), want.Elem(), true) != 0) {
				t.Fatalf("%d bytes of %x are read as %#v, not %#v", size, data, got.Elem(), want.Elem())
			}
		}
	})
}

func TestFlatStructsHaveTheBytesOfAnyOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			of := anytype.Struct(t, 1)
			general := plan(t, of)
			general.root.flat = nil
			value, key := anytype.Value(t, of), rapid.Bool().Draw(t, "key")
			if want, _ := general.Append(nil, value.Addr().UnsafePointer(), key); !bytes.Equal(encode(t, value, key), want) {
				t.Fatalf("%#v is not %x", value, want)
			}
			data := encode(t, value, false)
			got := decodeAs(t, of, data)
			if clear(data); compare(got, value, true) != 0 {
				t.Fatalf("%#v comes back as %#v", value, got)
			}
		}
	})
}
