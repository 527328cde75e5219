package builtin

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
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
	for {
		match := escapes.FindSubmatchIndex(text)
		if match == nil || match[2] >= 0 {
			return match != nil
		}
		text = text[match[1]:]
	}
}

func showJSON(dst, data []byte) ([]byte, bool) {
	return append(dst, data...), utf8.Valid(data) && !nestsTooDeep(data)
}

// parseJSON gives the spacing and the escapes that package json would write.
func parseJSON(dst, text []byte) ([]byte, error) {
	normal, err := json.Marshal(json.RawMessage(text))
	return append(dst, normal...), err
}

// nestsTooDeep reports whether package json would refuse data inside a line and its pairs.
func nestsTooDeep(data []byte) bool {
	const around, shortestTooDeep = maxDepth + 1, 10_000
	return len(data) > shortestTooDeep && !json.Valid(slices.Concat(bytes.Repeat([]byte{'['}, around), data, bytes.Repeat([]byte{']'}, around)))
}

func splitArray(text []byte) (items []json.RawMessage, ok bool) {
	err := json.Unmarshal(text, &items)
	return items, err == nil
}
