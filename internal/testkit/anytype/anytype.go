// Package anytype draws Go types, and values of them, for property tests of codecs.
package anytype

import (
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"time"

	"pgregory.net/rapid"
)

var (
	timeType, addressType = reflect.TypeFor[time.Time](), reflect.TypeFor[netip.Addr]()

	mapKeys = []reflect.Type{reflect.TypeFor[string](), reflect.TypeFor[int16](), reflect.TypeFor[uint64](), reflect.TypeFor[bool](), addressType}
	leaves  = append([]reflect.Type{
		reflect.TypeFor[int8](), reflect.TypeFor[int32](), reflect.TypeFor[int64](), reflect.TypeFor[uint8](), reflect.TypeFor[uint32](),
		reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[[]byte](), timeType,
	}, mapKeys...)
)

// Struct draws a struct type that nests up to depth levels. Its fields are F0, F1 and so on.
func Struct(t *rapid.T, depth int) reflect.Type {
	fields := make([]reflect.StructField, rapid.IntRange(1, 4).Draw(t, "fields"))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: Type(t, depth-1)}
	}
	return reflect.StructOf(fields)
}

// Type draws any type that nests up to depth levels.
func Type(t *rapid.T, depth int) reflect.Type {
	if depth <= 0 || rapid.Bool().Draw(t, "leaf") {
		return rapid.SampledFrom(leaves).Draw(t, "type")
	}
	switch rapid.IntRange(0, 4).Draw(t, "kind") {
	case 0:
		return Struct(t, depth)
	case 1:
		return reflect.SliceOf(Type(t, depth-1))
	case 2:
		return reflect.PointerTo(Type(t, depth-1))
	case 3:
		return reflect.MapOf(rapid.SampledFrom(mapKeys).Draw(t, "key"), Type(t, depth-1))
	default:
		return reflect.ArrayOf(rapid.IntRange(0, 2).Draw(t, "length"), Type(t, depth-1))
	}
}

var (
	floats = rapid.OneOf(rapid.SampledFrom([]float64{0, math.Copysign(0, -1), 7, 0.1, 1e21, 1e-7, math.Inf(1), math.NaN(), -math.NaN()}), rapid.Float64())
	texts  = rapid.OneOf(rapid.SampledFrom([]string{"", "a", "a\x00", "a\x01", "\xff", "\xfe", "\ufffd", "<é😀\u2028\"\\"}), rapid.StringN(0, 4, -1),
		rapid.StringMatching(`[a-b]{5,20}[\x00-\x02]?[a-b]{0,9}`))
	zones = rapid.SampledFrom([]*time.Location{time.UTC, time.Local, time.FixedZone("CET", 3600), time.FixedZone("LMT", -561)})
)

// Value draws an addressable value, with many that are equal or nearly so.
func Value(t *rapid.T, of reflect.Type) reflect.Value {
	v := reflect.New(of).Elem()
	fill(t, v)
	return v
}

func fill(t *rapid.T, v reflect.Value) {
	few := func() int { return rapid.IntRange(0, 3).Draw(t, "few") }
	switch kind := v.Kind(); {
	case few() == 3:
	case v.Type() == timeType:
		v.Set(reflect.ValueOf(time.Unix(rapid.Int64Range(-1<<32, 1<<32).Draw(t, "seconds"), int64(few())).In(zones.Draw(t, "zone"))))
	case v.Type() == addressType:
		v.Set(reflect.ValueOf(netip.AddrFrom4([4]byte{10, 0, 0, byte(few())})))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(rapid.Int64().Draw(t, "int"))
	case v.CanUint():
		v.SetUint(rapid.Uint64().Draw(t, "uint"))
	case v.CanFloat():
		v.SetFloat(floats.Draw(t, "float"))
	case kind == reflect.String:
		v.SetString(texts.Draw(t, "text"))
	case kind == reflect.Pointer:
		v.Set(Value(t, v.Type().Elem()).Addr())
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range few() {
			v.SetMapIndex(Value(t, v.Type().Key()), Value(t, v.Type().Elem()))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i))
		}
	default:
		if kind == reflect.Slice {
			length := few()
			v.Set(reflect.MakeSlice(v.Type(), length, length))
		}
		for i := range v.Len() {
			fill(t, v.Index(i))
		}
	}
}
