package builtin

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cairn-state/cairn/codec"
)

// maxExact is the largest integer that every JSON reader keeps apart from its neighbours.
const maxExact = 1<<53 - 1

// quietNaN has the bits of the NaN that arithmetic gives in Java, and in Go on arm64.
var quietNaN = math.Float64frombits(0x7FF8 << 48)

var scalars = map[string]*Codec{
	"bool":    typed("Bool", codec.Bool, showBool, parseBool),
	"int8":    signed("Int8", codec.Int8, 8),
	"int16":   signed("Int16", codec.Int16, 16),
	"int32":   signed("Int32", codec.Int32, 32),
	"int64":   signed("Int64", codec.Int64, 64),
	"uint8":   unsigned("Uint8", codec.Uint8, 8),
	"uint16":  unsigned("Uint16", codec.Uint16, 16),
	"uint32":  unsigned("Uint32", codec.Uint32, 32),
	"uint64":  unsigned("Uint64", codec.Uint64, 64),
	"float32": float("Float32", codec.Float32, 32),
	"float64": float("Float64", codec.Float64, 64),
	"time":    checked(typed("Time", codec.Time, showTime, parseTime)),
	"string":  {goCode: "codec.String", show: showString, parse: parseString},
	"bytes":   {goCode: "codec.Bytes", show: func(dst, data []byte) ([]byte, bool) { return AppendBase64(dst, data), true }, parse: ParseBase64},
	"json":    checked(&Codec{goCode: "codec.JSON[T]()", show: showJSON, parse: parseJSON}),
}

func typed[T any](goName string, c codec.Codec[T], show func([]byte, T) []byte, parse func([]byte) (T, error)) *Codec {
	return &Codec{
		goCode: "codec." + goName,
		show: func(dst, data []byte) ([]byte, bool) {
			value, err := c.Decode(data)
			return show(dst, value), err == nil
		},
		parse: func(dst, text []byte) ([]byte, error) {
			value, err := parse(text)
			if err != nil {
				return nil, err
			}
			return c.Append(dst, value)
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
		again, err := c.parse(nil, out[len(dst):])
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

// AppendInt appends n as a JSON number, or as a string if some readers would round it.
func AppendInt(dst []byte, n int64) []byte {
	if -maxExact <= n && n <= maxExact {
		return strconv.AppendInt(dst, n, 10)
	}
	return append(strconv.AppendInt(append(dst, '"'), n, 10), '"')
}

// ParseInt reads an integer of so many bits, with or without quotes.
func ParseInt(text []byte, bits int) (int64, error) {
	n, err := strconv.ParseInt(bare(text), 10, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("an int%d, in plain digits", bits), text)
	}
	return n, nil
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
		func(dst []byte, n T) []byte {
			if uint64(n) <= maxExact {
				return strconv.AppendUint(dst, uint64(n), 10)
			}
			return append(strconv.AppendUint(append(dst, '"'), uint64(n), 10), '"')
		},
		func(text []byte) (T, error) {
			n, err := strconv.ParseUint(bare(text), 10, bits)
			if err != nil {
				return 0, expected(fmt.Sprintf("a uint%d, in plain digits", bits), text)
			}
			return T(n), nil
		})
}

// AppendFloat appends f as encoding/json would, or as "NaN", "Infinity" or "-Infinity".
func AppendFloat[T float32 | float64](dst []byte, f T) []byte {
	text, err := json.Marshal(f)
	switch {
	case err == nil:
		return append(dst, text...)
	case f > 0:
		return append(dst, `"Infinity"`...)
	case f < 0:
		return append(dst, `"-Infinity"`...)
	}
	return append(dst, `"NaN"`...)
}

func float[T float32 | float64](goName string, c codec.Codec[T], bits int) *Codec {
	return checked(typed(goName, c, AppendFloat[T], func(text []byte) (T, error) {
		f, err := strconv.ParseFloat(bare(text), bits)
		if err != nil {
			return 0, expected(fmt.Sprintf("a float%d", bits), text)
		}
		if math.IsNaN(f) {
			f = quietNaN
		}
		return T(f), nil
	}))
}

func showTime(dst []byte, t time.Time) []byte {
	return append(t.AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
}

func parseTime(text []byte) (time.Time, error) {
	word, err := parseString(nil, text)
	if err == nil {
		// Databases and data frames write a space for the T, as RFC 3339 allows.
		if t, err := time.Parse(time.RFC3339Nano, strings.Replace(string(word), " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, expected(`a time with its zone, such as "2024-05-01T12:00:00Z"`, text)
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
