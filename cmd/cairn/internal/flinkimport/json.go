package flinkimport

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/internal/tool/builtin"
)

// appendJSON writes what encoding/json would for the Go type that goType gives.
// That matters for keys, which are found by their bytes.
func appendJSON(dst []byte, v flink.Value) []byte {
	if v.IsNull() {
		return append(dst, "null"...)
	}
	switch v.Type.Kind {
	case flink.Bool:
		return strconv.AppendBool(dst, v.Int != 0)
	case flink.Float:
		return builtin.AppendFloat(dst, v.Float32())
	case flink.Double:
		return builtin.AppendFloat(dst, v.Float64())
	case flink.String, flink.Enum:
		return appendText(dst, v.Text())
	case flink.Bytes:
		return builtin.AppendBase64(dst, v.Bytes)
	case flink.Opaque:
		return append(builtin.AppendBase64(append(dst, `{"@opaque":`...), v.Bytes), '}')
	case flink.Window:
		return fmt.Appendf(dst, `{"start":%d,"end":%d}`, v.Items[0].Int, v.Items[1].Int)
	case flink.Tuple, flink.POJO:
		return appendAll(dst, "{}", len(v.Items), func(dst []byte, i int) []byte {
			return appendJSON(append(appendText(dst, v.Type.Fields[i].Name), ':'), v.Items[i])
		})
	case flink.List:
		return appendAll(dst, "[]", len(v.Items), func(dst []byte, i int) []byte { return appendJSON(dst, v.Items[i]) })
	case flink.Map:
		return appendMap(dst, v)
	default:
		return strconv.AppendInt(dst, v.Int, 10)
	}
}

func appendText(dst []byte, text string) []byte {
	if utf8.ValidString(text) {
		return builtin.AppendString(dst, []byte(text))
	}
	return flink.AppendJSONString(dst, text)
}

func appendAll(dst []byte, brackets string, count int, appendOne func(dst []byte, i int) []byte) []byte {
	dst = append(dst, brackets[0])
	for i := range count {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendOne(dst, i)
	}
	return append(dst, brackets[1])
}

// appendMap writes an object if Go can have such keys in a map, and otherwise an array of entries.
func appendMap(dst []byte, v flink.Value) []byte {
	asObject := namesMembers(v.Type.Key)
	for i := 0; i < len(v.Items); i += 2 {
		asObject = asObject && !v.Items[i].IsNull()
	}
	if !asObject {
		return appendAll(dst, "[]", len(v.Items)/2, func(dst []byte, i int) []byte {
			dst = appendJSON(append(dst, `{"key":`...), v.Items[2*i])
			return append(appendJSON(append(dst, `,"value":`...), v.Items[2*i+1]), '}')
		})
	}
	return appendAll(dst, "{}", len(v.Items)/2, func(dst []byte, i int) []byte {
		if key := v.Items[2*i]; goScalars[key.Type.Kind] == "string" {
			dst = appendJSON(dst, key)
		} else {
			dst = append(appendJSON(append(dst, '"'), key), '"')
		}
		return appendJSON(append(dst, ':'), v.Items[2*i+1])
	})
}

func namesMembers(key *flink.Type) bool {
	return goScalars[key.Kind] == "string" || strings.Contains(goScalars[key.Kind], "int")
}

var goScalars = map[flink.Kind]string{
	flink.Bool: "bool", flink.Byte: "int8", flink.Short: "int16", flink.Char: "uint16", flink.Int: "int32", flink.Long: "int64",
	flink.Float: "float32", flink.Double: "float64", flink.String: "string", flink.Enum: "string", flink.Bytes: "[]byte",
}

// anyJSON is the Go type for values that have no one shape.
const anyJSON = "json.RawMessage"

// goType returns a Go type that reads the part's JSON, with a pointer wherever a null was seen.
func (p *part) goType() string {
	if p.codec() != "json" {
		return ""
	} else if p.sawOpaque || p.mixed {
		return anyJSON
	}
	return sightings{describeSlots(p.nulls), describeSlots(p.nonFinite)}.goType(p.declared, slot{})
}

// sightings has slots by their descriptions, since each subtask has its own copy of a type.
type sightings struct{ nulls, nonFinite map[string]bool }

func describeSlots(slots map[slot]bool) map[string]bool {
	described := map[string]bool{}
	for at := range slots {
		described[describeSlot(at)] = true
	}
	return described
}

func describeSlot(at slot) string { return fmt.Sprintf("%s %d", at.parent, at.index) }

func (n sightings) goType(t *flink.Type, at slot) string {
	var code string
	switch {
	case t.Kind == flink.List:
		return "[]" + n.goType(t.Elem, slot{t, 0})
	case t.Kind == flink.Map && !namesMembers(t.Key):
		return "[]" + goStruct([]string{"key", "value"}, []string{n.goType(t.Key, slot{t, 0}), n.goType(t.Elem, slot{t, 1})})
	case t.Kind == flink.Map && !n.nulls[describeSlot(slot{t, 0})]:
		return "map[" + goScalars[t.Key.Kind] + "]" + n.goType(t.Elem, slot{t, 1})
	case t.Kind == flink.Window:
		code = goStruct([]string{"start", "end"}, []string{"int64", "int64"})
	case t.Kind == flink.Tuple || t.Kind == flink.POJO && len(t.Subclasses) == 0:
		var names, types []string
		for i, field := range t.Fields {
			names, types = append(names, field.Name), append(types, n.goType(field.Type, slot{t, i}))
		}
		code = goStruct(names, types)
	default:
		if code = goScalars[t.Kind]; code == "" || n.nonFinite[describeSlot(at)] {
			return anyJSON
		}
	}
	if n.nulls[describeSlot(at)] && t.Kind != flink.Bytes {
		return "*" + code
	}
	return code
}

func goStruct(names, types []string) string {
	fields, taken := make([]string, len(names)), map[string]bool{}
	for i, name := range names {
		identifier := goIdentifier(name)
		for taken[identifier] {
			identifier += "_"
		}
		taken[identifier] = true
		fields[i] = fmt.Sprintf("%s %s %#q", identifier, types[i], fmt.Sprintf("json:%q", name))
	}
	return "struct{ " + strings.Join(fields, "; ") + " }"
}

func goIdentifier(name string) string {
	letters := []rune(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return '_'
	}, name))
	if len(letters) == 0 || !unicode.IsUpper(unicode.ToUpper(letters[0])) {
		return "X" + string(letters)
	}
	return string(unicode.ToUpper(letters[0])) + string(letters[1:])
}
