package builtin

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"go/parser"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// forms has bytes in hex and their JSON, or "" if they have none.
var forms = []struct{ codec, data, text string }{
	{"bool", "01", "true"},
	{"bool", "02", ""},
	{"int8", "7f", "-1"},
	{"int16", "8001", "1"},
	{"int32", "800000", ""},
	{"int64", "801fffffffffffff", "9007199254740991"},
	{"int64", "8020000000000000", `"9007199254740992"`},
	{"int64", "0000000000000000", `"-9223372036854775808"`},
	{"uint8", "ff", "255"},
	{"uint64", "ffffffffffffffff", `"18446744073709551615"`},
	{"float32", "bdcccccd", "0.1"},
	{"float64", "7fffffffffffffff", "-0.0"},
	{"float64", "fff0000000000000", `"Infinity"`},
	{"float64", "fff8000000000000", `"NaN"`},
	{"float64", "fff8000000000001", ""},
	{"string", "c3a90a3c", `"é\n\u003c"`},
	{"string", "efbfbd0a", `"` + "\ufffd" + `\n"`},
	{"string", "eda080", ""},
	{"bytes", "ff00", `"/wA="`},
	{"time", "800000000000000100000005", `"1970-01-01T00:00:01.000000005Z"`},
	{"time", "900000000000000000000000", ""},
	{"json", hex.EncodeToString([]byte(`{"a":null}`)), `{"a":null}`},
	{"json", hex.EncodeToString([]byte("{\n}")), ""},
	{"json", hex.EncodeToString([]byte(strings.Repeat("[", 9999) + strings.Repeat("]", 9999))), ""},
	{"json", "", ""},
	{"pair(string,pair(int8,bool))", "610000000000000001" + "8101", `["a",[1,true]]`},
	{"pair(pair(int8,int8),string)", "818200000000000002" + "ff", ""},
	{"pair(string,mine)", "000000000000000000", ""},
	{"pair(int8,int8", "8181", ""},
	{"int8)", "81", ""},
}

func TestBytesHaveAJSONFormOnlyIfItReadsBack(t *testing.T) {
	for _, form := range forms {
		data, _ := hex.DecodeString(form.data)
		text, ok := Lookup(form.codec, "", Value).AppendJSON([]byte("> "), data)
		if string(text) != "> "+form.text || ok != (form.text != "") {
			t.Errorf("%s %.40s is shown as %.40s, not %s", form.codec, form.data, text, form.text)
		} else if ok {
			if again, err := Lookup(form.codec, "", Value).Parse(nil, []byte(form.text)); err != nil || !bytes.Equal(again, data) {
				t.Errorf("%s %s reads back as %x, %v", form.codec, form.text, again, err)
			}
		}
	}
}

func TestParseRefusesWhatItWouldChange(t *testing.T) {
	for _, c := range []struct{ codec, text string }{
		{"int8", "128"}, {"int64", "1.5"}, {"int64", "1.2345678901234567e18"}, {"int64", "1e-999999999"}, {"int64", "null"}, {"uint8", "-1"}, {"float32", "1e39"},
		{"string", "7"}, {"string", "null"}, {"string", `"\ud800"`}, {"string", `"\ud83d\ude00\\\uDE00"`},
		{"bool", `"yes"`}, {"bytes", `"a"`}, {"time", `"2024-05-01"`}, {"time", `"2024-05-01 12:00:00"`},
		{"pair(int8,int8)", "[1,2,3]"}, {"pair(int8,int8)", "null"},
	} {
		if data, err := Lookup(c.codec, "", Value).Parse(nil, []byte(c.text)); err == nil {
			t.Errorf("%s took %s as %x", c.codec, c.text, data)
		}
	}
}

func TestATimeMayBeWrittenAsOtherToolsDo(t *testing.T) {
	for _, text := range []string{
		"1970-01-01 02:00:01+02:00", "1970-01-01T00:00:01+0000", "1970-01-01 01:00:01.000+01", "1969-12-31 23:00:01 -0100", "1970-01-01t00:00:01z",
	} {
		data, err := Lookup("time", "", Value).Parse(nil, []byte(`"`+text+`"`))
		if hex.EncodeToString(data) != "800000000000000100000000" {
			t.Errorf("%s gives %x, %v", text, data, err)
		}
	}
}

func FuzzShapedForms(f *testing.F) {
	const fields = `{A []*#1; B map[int8]time; C float32; D bytes2; E *text:T; F map[bool]string}`
	f.Add("struct", "struct"+fields, []byte(`{"A":[null,{}],"B":{"1":"2024-05-01T12:00:00+02:00[CET]"},"C":"NaN:7fc00001","D":"AQI=","E":{"*":null},"F":[[true,"a"]]}`))
	f.Add("json", "object"+fields, []byte(`{"C":-0,"B":{"2":"2024-05-01T12:00:00+0000"},"E":{"b":1e400,"a":[9007199254740993]}}`))
	f.Add("pair(struct,json)", "pair(*#2,any)", []byte(`[7,{"a":1.0}]`))
	f.Fuzz(func(t *testing.T, name, shape string, data []byte) {
		c := Lookup(name, shape, Value)
		if c == nil {
			return
		}
		if json.Valid(data) && utf8.Valid(data) {
			if parsed, err := c.Parse(nil, data); err == nil {
				checkForm(t, c, parsed)
			}
		}
		checkForm(t, c, data)
	})
}

// checkForm checks that what is shown of data reads back as something that is shown the same.
func checkForm(t *testing.T, c *Codec, data []byte) {
	text, ok := c.AppendJSON(nil, data)
	if !ok {
		return
	}
	if !json.Valid(text) {
		t.Fatalf("%x is shown as %s", data, text)
	}
	again, err := c.Parse(nil, text)
	if !c.Survives(text, data) {
		again, err = c.ParseEdited(nil, text, data)
	}
	if second, _ := c.AppendJSON(nil, again); err != nil || !bytes.Equal(second, text) {
		t.Errorf("%x is shown as %s, and then as %s, %v", data, text, second, err)
	}
}

func TestDeclaration(t *testing.T) {
	s := &catalog.State{
		Name: "a\n\"b", Kind: catalog.Map, Key: "string", Namespace: "pair(time,uint8)", MapKey: "mine", Values: []string{"int32", "json"},
		TTL: catalog.TTL{Millis: 90_000, Clock: layout.EventTime},
	}
	const want = `state.NewMap(store, "a\n\"b", state.Namespaced(codec.String, codec.PairOf(codec.Time, codec.Uint8)), yourCodec("mine"), ` +
		`codec.Upgrade(codec.Int32, codec.JSON[[]int](), migrate), state.TTL{After: 90 * time.Second, EventTime: true})`
	got := Declaration(s, JSONTypes{Value: "[]int"})
	if _, err := parser.ParseExpr(got); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzForms(f *testing.F) {
	for _, form := range forms {
		data, _ := hex.DecodeString(form.data)
		f.Add(form.codec, data[:min(len(data), 100)])
		f.Add(form.codec, []byte(form.text))
	}
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		c := Lookup(name, "", Value)
		if c != nil && json.Valid(data) && utf8.Valid(data) {
			_, _ = c.Parse(nil, data) // it must not panic
		}
		text, ok := c.AppendJSON(nil, data)
		if !ok {
			return
		}
		parse := c.Parse
		if !c.Survives(text, data) {
			parse = func(dst, text []byte) ([]byte, error) { return c.ParseEdited(dst, text, data) }
		}
		if again, err := parse(nil, text); err != nil || !bytes.Equal(again, data) || !json.Valid(text) || bytes.ContainsAny(text, "\r\n") {
			t.Errorf("%x is shown as %q, which reads back as %x, %v", data, text, again, err)
		}
	})
}
