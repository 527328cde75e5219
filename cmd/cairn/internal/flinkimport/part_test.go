package flinkimport

import (
	"bytes"
	"math"
	"testing"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/codec"
)

var (
	longType, stringType = &flink.Type{Kind: flink.Long}, &flink.Type{Kind: flink.String}
	doubleType, kryoType = &flink.Type{Kind: flink.Double}, &flink.Type{Kind: flink.Opaque, Reason: flink.Kryo}

	tripleType = &flink.Type{Kind: flink.Tuple, Fields: []flink.Field{{Name: "f0", Type: stringType}, {Name: "f1", Type: longType}, {Name: "f2", Type: stringType}}}
	placeType  = &flink.Type{Kind: flink.POJO, Fields: []flink.Field{{Name: "_at", Type: doubleType}, {Name: "name", Type: stringType}}}
)

func long(n int64) flink.Value    { return flink.Value{Type: longType, Int: n} }
func str(text string) flink.Value { return flink.Value{Type: stringType, Bytes: []byte(text)} }
func double(f float64) flink.Value {
	return flink.Value{Type: doubleType, Int: int64(math.Float64bits(f))}
}
func of(t *flink.Type, items ...flink.Value) flink.Value { return flink.Value{Type: t, Items: items} }
func mapOf(key *flink.Type) *flink.Type {
	return &flink.Type{Kind: flink.Map, Key: key, Elem: longType}
}

func encoded[T any](c codec.Codec[T], value T) []byte { return must(c.Append(nil, value)) }

// A key is found by its bytes, so each must be exactly what the Go codec writes.
func TestKeysAreEncodedAsGoEncodesThem(t *testing.T) {
	type place struct {
		At   float64 `json:"_at"`
		Name *string `json:"name"`
	}
	type tail = codec.Pair[int64, string]
	const tricky = "<é\n\x7f\u2028>"
	byLong, byDouble := mapOf(longType), mapOf(doubleType)
	for _, c := range []struct {
		declared      *flink.Type
		seen          []flink.Value
		codec, goType string
		first         []byte
	}{
		{
			tripleType, []flink.Value{of(tripleType, str("a long first part"), long(-1), str("z"))}, "pair(string,pair(int64,string))", "",
			encoded(codec.PairOf(codec.String, codec.PairOf(codec.Int64, codec.String)), codec.Pair[string, tail]{First: "a long first part", Second: tail{First: -1, Second: "z"}}),
		},
		{
			placeType, []flink.Value{of(placeType, double(1e21), str(tricky)), of(placeType, double(0), flink.Value{})},
			"json", "struct{ X_at float64 `json:\"_at\"`; Name *string `json:\"name\"` }", encoded(codec.JSON[place](), place{1e21, new(tricky)}),
		},
		{
			placeType, []flink.Value{of(placeType, double(math.NaN()), str("\xed\xa0\x80"))},
			"json", "struct{ X_at json.RawMessage `json:\"_at\"`; Name string `json:\"name\"` }", []byte(`{"_at":"NaN","name":"\ud800"}`),
		},
		{stringType, []flink.Value{str(""), {}}, "json", "*string", []byte(`""`)},
		{byLong, []flink.Value{of(byLong, long(1), long(2))}, "json", "map[int64]int64", encoded(codec.JSON[map[int64]int64](), map[int64]int64{1: 2})},
		{byLong, []flink.Value{of(byLong, flink.Value{}, long(2))}, "json", "json.RawMessage", []byte(`[{"key":null,"value":2}]`)},
		{
			byDouble, []flink.Value{of(byDouble, double(0.5), long(2))},
			"json", "[]struct{ Key float64 `json:\"key\"`; Value int64 `json:\"value\"` }", []byte(`[{"key":0.5,"value":2}]`),
		},
		{kryoType, []flink.Value{{Type: kryoType, Bytes: []byte{7}}}, "bytes", "", []byte{7}},
		{placeType, []flink.Value{{Type: kryoType, Bytes: []byte{7}}, of(placeType, double(0), str(""))}, "json", "json.RawMessage", []byte(`{"@opaque":"Bw=="}`)},
	} {
		p := newPart(c.declared)
		for _, value := range c.seen {
			p.observe(value)
		}
		p.settle(false)
		if first := p.append(nil, c.seen[0]); p.codec() != c.codec || p.goType() != c.goType || !bytes.Equal(first, c.first) {
			t.Errorf("%s gives %s, %s and %q; want %s, %s and %q", c.declared, p.codec(), p.goType(), first, c.codec, c.goType, c.first)
		}
	}
}
