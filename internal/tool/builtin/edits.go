package builtin

import (
	"bytes"
	"slices"
	"strconv"
)

// Tools that pass JSON along may reorder members, and round numbers to a float64. The
// bytes of the codec json can depend on both. An export then gives those bytes as well.

// Survives reports whether shown, which AppendJSON gave for data, stands for data even after such a tool.
func (c *Codec) Survives(shown, data []byte) bool {
	if !c.loose {
		return true
	}
	again, err := c.Parse(nil, disturb(nil, read(shown), c.ordered))
	return err == nil && bytes.Equal(again, data)
}

// disturb does to v the worst that a tool may.
func disturb(dst []byte, v value, reorder bool) []byte {
	switch text := v.text(); {
	case v.isObject():
		members, _ := distinctMembers(v) // what is shown has valid strings
		if reorder {
			slices.Reverse(members)
		}
		dst = append(dst, '{')
		for _, m := range members {
			dst = disturb(append(append(separate(dst), m.key.text()...), ':'), m.value, reorder)
		}
		return append(dst, '}')
	case v.isArray():
		dst = append(dst, '[')
		for item := range v.items() {
			dst = disturb(separate(dst), item, reorder)
		}
		return append(dst, ']')
	case string(text) == "-0":
		return append(dst, '0')
	case v.isNumber():
		return append(dst, rounded(text, -1)...)
	default:
		return append(dst, text...)
	}
}

// distinctMembers keeps the last of the members that have one name, as tools do.
func distinctMembers(v value) ([]member, error) {
	members, err := v.members()
	last := make(map[string]value, len(members))
	for _, m := range members {
		last[m.name] = m.value
	}
	return slices.DeleteFunc(members, func(m member) bool { return last[m.name] != m.value }), err
}

// rounded prints the float64 nearest to a number, with so many digits after the first.
func rounded(number []byte, digits int) string {
	f, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return "1.7976931348623157e308" // as jq has it
	}
	return strconv.FormatFloat(f, 'e', digits, 64)
}

// ParseEdited is Parse for text that began as the form of the stored bytes. It gives those,
// unless text says something else. Even then what was only reordered or rounded is put right.
func (c *Codec) ParseEdited(dst, text, stored []byte) ([]byte, error) {
	shown, ok := c.AppendJSON(nil, stored)
	if !ok {
		return c.Parse(dst, text)
	}
	var r restorer
	if text = r.restore(nil, read(text), read(shown)); r.edited {
		return c.Parse(dst, text)
	}
	return append(dst, stored...), nil
}

type restorer struct{ edited bool }

// restore appends given, with the order of members and the digits that it has lost of original.
func (r *restorer) restore(dst []byte, given, original value) []byte {
	switch {
	case given.isObject() && original.isObject():
		return r.restoreObject(dst, given, original)
	case given.isArray() && original.isArray():
		items, originals := slices.Collect(given.items()), slices.Collect(original.items())
		r.edited = r.edited || len(items) != len(originals)
		dst = append(dst, '[')
		for i, item := range items {
			if dst = separate(dst); i < len(originals) {
				dst = r.restore(dst, item, originals[i])
			} else {
				dst = append(dst, item.text()...)
			}
		}
		return append(dst, ']')
	case sameScalar(given, original):
		return append(dst, original.text()...)
	}
	r.edited = true
	return append(dst, given.text()...)
}

func sameScalar(given, original value) bool {
	a, b := given.text(), original.text()
	switch {
	case given.isNumber() && original.isNumber():
		return slices.ContainsFunc([]string{string(b), rounded(b, -1), rounded(b, 16)}, func(form string) bool { return sameNumber(string(a), form) })
	case given.isString() && original.isString():
		x, err := parseString(nil, a)
		y, _ := parseString(nil, b)
		return err == nil && bytes.Equal(x, y)
	}
	return bytes.Equal(a, b)
}

func (r *restorer) restoreObject(dst []byte, given, original value) []byte {
	members, err := distinctMembers(given)
	if err != nil {
		r.edited = true
		return append(dst, given.text()...) // for Parse to refuse
	}
	originals, _ := distinctMembers(original)
	places := make(map[string]int, len(originals))
	for i, m := range originals {
		places[m.name] = i - len(originals) // below the 0 of a new member
	}
	slices.SortStableFunc(members, func(a, b member) int { return places[a.name] - places[b.name] })
	r.edited = r.edited || len(members) != len(originals)
	dst = append(dst, '{')
	for _, m := range members {
		if dst = appendName(dst, m.name); places[m.name] < 0 {
			dst = r.restore(dst, m.value, originals[places[m.name]+len(originals)].value)
		} else {
			dst, r.edited = append(dst, m.value.text()...), true
		}
	}
	return append(dst, '}')
}
