package flink

import (
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// appendUnit appends a UTF-16 code unit to WTF-8 text. A surrogate takes the
// three bytes that its number would, until its partner arrives.
func appendUnit(text []byte, unit rune) []byte {
	if !utf16.IsSurrogate(unit) {
		return utf8.AppendRune(text, unit)
	}
	if start := len(text) - 3; start >= 0 {
		if pair := utf16.DecodeRune(leadingSurrogate(text[start:]), unit); pair != utf8.RuneError {
			return utf8.AppendRune(text[:start], pair)
		}
	}
	return append(text, 0xED, 0x80|byte(unit>>6)&0x3F, 0x80|byte(unit)&0x3F)
}

// leadingSurrogate returns the unpaired surrogate that text begins with, or 0.
func leadingSurrogate[T string | []byte](text T) rune {
	if len(text) < 3 || text[0] != 0xED || text[1] < 0xA0 {
		return 0
	}
	return 0xD000 | rune(text[1]&0x3F)<<6 | rune(text[2]&0x3F)
}

// utf reads a name in Java's modified UTF-8.
func (d *decoder) utf() string {
	data := d.take(d.u16())
	text := make([]byte, 0, len(data))
	for len(data) > 0 {
		unit, size := rune(data[0]), 1
		switch {
		case unit>>5 == 0b110:
			unit, size = unit&0x1F, 2
		case unit>>4 == 0b1110:
			unit, size = unit&0x0F, 3
		}
		valid := size <= len(data) && unit < utf8.RuneSelf
		for i := 1; valid && i < size; i++ {
			unit, valid = unit<<6|rune(data[i]&0x3F), data[i]>>6 == 0b10
		}
		if !valid {
			d.failf("a name is not in modified UTF-8")
			return ""
		}
		text, data = appendUnit(text, unit), data[size:]
	}
	return string(text)
}

// units reads n UTF-16 code units, each a varint.
func (d *decoder) units(n int) []byte {
	text := make([]byte, 0, min(n, readAhead))
	for n > 0 && d.err == nil {
		buffered := d.buf[d.pos:]
		buffered = buffered[:min(int64(len(buffered)), int64(n), d.left)]
		ascii := 0
		for ascii < len(buffered) && buffered[ascii] < utf8.RuneSelf {
			ascii++
		}
		if ascii > 0 {
			text, n = append(text, d.take(ascii)...), n-ascii
		} else {
			text, n = appendUnit(text, rune(d.varint(16))), n-1
		}
	}
	return text
}

// AppendJSONString appends WTF-8 text as a JSON string. Unlike encoding/json,
// it escapes an unpaired surrogate instead of replacing it.
func AppendJSONString[T string | []byte](out []byte, text T) []byte {
	out = append(out, '"')
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '"' || b == '\\':
			out = append(out, '\\', b)
		case b < ' ' || b == 0x7F:
			out = fmt.Appendf(out, `\u%04x`, b)
		case b == 0xED && leadingSurrogate(text[i:]) != 0:
			out = fmt.Appendf(out, `\u%04x`, leadingSurrogate(text[i:]))
			i += 2
		default:
			out = append(out, b)
		}
	}
	return append(out, '"')
}
