package builtin

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"unicode/utf8"
)

// AppendString appends valid UTF-8 as a JSON string, escaped as encoding/json escapes it.
func AppendString(dst, text []byte) []byte {
	if isPlain(text) {
		return append(append(append(dst, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(string(text)) // a string never fails
	return append(dst, quoted...)
}

func isPlain(text []byte) bool {
	for _, b := range text {
		if b < ' ' || b >= utf8.RuneSelf || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&' {
			return false
		}
	}
	return true
}

func showString(dst, data []byte) ([]byte, bool) {
	if !utf8.Valid(data) {
		return nil, false
	}
	return AppendString(dst, data), true
}

// escapes matches each escape of a JSON string; its group matches a surrogate without a partner.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

var errLoneSurrogate = errors.New("the string has half of a surrogate pair, which is not UTF-8; give its bytes in base64")

func parseString(dst, text []byte) ([]byte, error) {
	if len(text) < 2 || text[0] != '"' {
		return nil, expected("a string", text)
	}
	if !bytes.Contains(text, []byte{'\\'}) {
		return append(dst, text[1:len(text)-1]...), nil
	}
	var unquoted string
	if err := json.Unmarshal(text, &unquoted); err != nil {
		return nil, err
	}
	start := len(dst)
	dst = append(dst, unquoted...)
	// Package json puts U+FFFD in place of such a half, which would make distinct keys one.
	if bytes.ContainsRune(dst[start:], utf8.RuneError) && hasLoneSurrogate(text) {
		return nil, errLoneSurrogate
	}
	return dst, nil
}

func hasLoneSurrogate(text []byte) bool {
	if !bytes.Contains(text, []byte(`\ud`)) && !bytes.Contains(text, []byte(`\uD`)) {
		return false
	}
	for {
		match := escapes.FindSubmatchIndex(text)
		if match == nil || match[2] >= 0 {
			return match != nil
		}
		text = text[match[1]:]
	}
}

// AppendText appends any bytes: as a string if they are UTF-8, and otherwise as {"base64":"..."}.
func AppendText(dst, data []byte) []byte {
	if utf8.Valid(data) {
		return AppendString(dst, data)
	}
	return append(AppendBase64(append(dst, `{"base64":`...), data), '}')
}

// ParseText undoes AppendText.
func ParseText(text []byte) ([]byte, error) {
	var raw struct{ Base64 []byte }
	if text[0] == '{' && json.Unmarshal(text, &raw) == nil && raw.Base64 != nil {
		return raw.Base64, nil
	}
	return parseString(nil, text)
}
