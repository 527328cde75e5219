package builtin

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/cairn-state/cairn/codec"
)

var scalars = map[string]*Codec{
	"bool":   typed("Bool", codec.Bool, showBool, parseBool),
	"int8":   signed("Int8", codec.Int8, 8),
	"int16":  signed("Int16", codec.Int16, 16),
	"int32":  signed("Int32", codec.Int32, 32),
	"int64":  signed("Int64", codec.Int64, 64),
	"uint8":  unsigned("Uint8", codec.Uint8, 8),
	"uint16": unsigned("Uint16", codec.Uint16, 16),
	"uint32": unsigned("Uint32", codec.Uint32, 32),
	"uint64": unsigned("Uint64", codec.Uint64, 64),
	"time":   checked(typed("Time", codec.Time, showTime, ParseTime)),
	"string": {goCode: "codec.String", show: showString, parse: ofText(parseString)},
	"bytes":  {goCode: "codec.Bytes", show: func(dst, data []byte) ([]byte, bool) { return AppendBase64(dst, data), true }, parse: ofText(ParseBase64)},
}

func ofText(parse func(dst, text []byte) ([]byte, error)) func([]byte, value) ([]byte, error) {
	return func(dst []byte, v value) ([]byte, error) { return parse(dst, v.text()) }
}

func typed[T any](goName string, c codec.Codec[T], show func([]byte, T) []byte, parse func([]byte) (T, error)) *Codec {
	return &Codec{
		goCode: "codec." + goName,
		show: func(dst, data []byte) ([]byte, bool) {
			value, err := c.Decode(data)
			return show(dst, value), err == nil
		},
		parse: func(dst []byte, v value) ([]byte, error) {
			parsed, err := parse(v.text())
			if err != nil {
				return nil, err
			}
			return c.Append(dst, parsed)
		},
	}
}

// checked is for a codec whose JSON form does not fit all of its values.
func checked(c *Codec) *Codec {
	return &Codec{goCode: c.goCode, parse: c.parse, show: func(dst, data []byte) ([]byte, bool) {
		out, ok := c.show(dst, data)
		if !ok {
			return nil, false
		}
		again, err := c.Parse(nil, out[len(dst):])
		return out, err == nil && bytes.Equal(again, data)
	}}
}

func expected(what string, text []byte) error {
	const shown = 40
	if utf8.RuneCount(text) > shown {
		return fmt.Errorf("expected %s, not %.*s…", what, shown, text)
	}
	return fmt.Errorf("expected %s, not %s", what, text)
}

// bare returns a number, or a word, without any quotes around it.
func bare(text []byte) string {
	if len(text) >= 2 && text[0] == '"' {
		text = text[1 : len(text)-1]
	}
	return string(text)
}

func showBool(dst []byte, b bool) []byte { return strconv.AppendBool(dst, b) }

func parseBool(text []byte) (bool, error) {
	if word := string(text); word == "true" || word == "false" {
		return word == "true", nil
	}
	return false, expected("true or false", text)
}

func signed[T int8 | int16 | int32 | int64](goName string, c codec.Codec[T], bits int) *Codec {
	return typed(goName, c,
		func(dst []byte, n T) []byte { return AppendInt(dst, int64(n)) },
		func(text []byte) (T, error) {
			n, err := ParseInt(text, bits)
			return T(n), err
		})
}

func unsigned[T uint8 | uint16 | uint32 | uint64](goName string, c codec.Codec[T], bits int) *Codec {
	return typed(goName, c,
		func(dst []byte, n T) []byte { return appendUint(dst, uint64(n)) },
		func(text []byte) (T, error) {
			n, err := parseUint(text, bits)
			return T(n), err
		})
}

func float[T float32 | float64](goName string, c codec.Codec[T], bits int, role Role) *Codec {
	return checked(typed(goName, c, showFloat[T], func(text []byte) (T, error) {
		f, err := parseFloat(text, bits, role)
		return T(f), err
	}))
}

// AppendBase64 appends data as a JSON string in standard base64.
func AppendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// ParseBase64 undoes AppendBase64.
func ParseBase64(dst, text []byte) ([]byte, error) {
	word, err := parseString(nil, text)
	if err == nil {
		if dst, err = base64.StdEncoding.AppendDecode(dst, word); err == nil {
			return dst, nil
		}
	}
	return nil, expected("a string in standard base64", text)
}
