package builtin

import (
	"bytes"
	"iter"
	"strings"
)

// document is well-formed JSON, with an index of its values in the order that they begin.
type document struct {
	text  []byte
	spans []span
}

// span is where a value lies. next is the index of the first value that is not within it.
type span struct{ start, end, next int32 }

// value is one value of a document. The name of a member counts as one too.
type value struct {
	doc   *document
	index int32
}

// read indexes text, which is well formed and shorter than 2 GiB.
func read(text []byte) value {
	doc := &document{text: text}
	var open []int
	for at := 0; at < len(text); at++ {
		start := at
		switch text[at] {
		case ' ', '\t', '\r', '\n', ',', ':':
			continue
		case ']', '}':
			closed := &doc.spans[open[len(open)-1]]
			closed.end, closed.next, open = int32(at+1), int32(len(doc.spans)), open[:len(open)-1]
			continue
		case '[', '{':
			open = append(open, len(doc.spans))
		case '"':
			for at++; text[at] != '"'; at++ {
				if text[at] == '\\' {
					at++
				}
			}
		default:
			for at+1 < len(text) && strings.IndexByte(" \t\r\n,]}", text[at+1]) < 0 {
				at++
			}
		}
		doc.spans = append(doc.spans, span{int32(start), int32(at + 1), int32(len(doc.spans) + 1)})
	}
	return value{doc: doc}
}

func (v value) text() []byte {
	s := v.doc.spans[v.index]
	return v.doc.text[s.start:s.end]
}

func (v value) isObject() bool { return v.text()[0] == '{' }
func (v value) isArray() bool  { return v.text()[0] == '[' }
func (v value) isString() bool { return v.text()[0] == '"' }
func (v value) isNull() bool   { return v.text()[0] == 'n' }
func (v value) isNumber() bool { return bytes.ContainsAny(v.text()[:1], "-0123456789") }

// items yields the elements of an array, or the names and values of an object in turn.
func (v value) items() iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := v.index + 1; i < v.doc.spans[v.index].next && yield(value{v.doc, i}); i = v.doc.spans[i].next {
		}
	}
}

// member is a name and a value of an object.
type member struct {
	name       string
	key, value value
}

func (v value) members() ([]member, error) {
	var all []member
	for i := v.index + 1; i < v.doc.spans[v.index].next; i = v.doc.spans[i+1].next {
		key := value{v.doc, i}
		name, err := parseString(nil, key.text())
		if err != nil {
			return nil, err
		}
		all = append(all, member{string(name), key, value{v.doc, i + 1}})
	}
	return all, nil
}

// appendName begins a member of the object that dst ends in.
func appendName(dst []byte, name string) []byte {
	return append(AppendString(separate(dst), []byte(name)), ':')
}

// separate appends a comma, unless dst ends in the start of an array or an object.
func separate(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '[' || last == '{' {
		return dst
	}
	return append(dst, ',')
}
