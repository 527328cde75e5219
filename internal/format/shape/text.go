package shape

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// String returns the stored form of the shape, which is empty for nil. It reads like Go:
//
//	struct:Node{Name string; Next *#1; -Size int32}
//
// A minus marks a removed field, a plus a new one, and a question mark an optional one.
// Types that hold others are numbered as they begin, and #N stands for the Nth.
func (t *Type) String() string {
	if t == nil {
		return ""
	}
	p := printer{numbers: map[*Type]int{}}
	p.print(t)
	return p.String()
}

type printer struct {
	strings.Builder
	// numbers has every type with fields so far, and the others that have yet to end.
	numbers map[*Type]int
	count   int
}

func (p *printer) print(t *Type) {
	if n := p.numbers[t]; n > 0 {
		fmt.Fprintf(p, "#%d", n)
		return
	}
	if t.Elem == nil && !t.Kind.HasFields() {
		p.WriteString(t.brief())
		return
	}
	p.count++
	p.numbers[t] = p.count
	switch t.Kind {
	case Struct, Object, Message:
		p.printFields(t)
		return
	case Pair:
		p.WriteString("pair(")
		p.print(t.Key)
		p.WriteByte(',')
		defer p.WriteByte(')')
	case Map:
		p.WriteString("map[")
		p.print(t.Key)
		p.WriteByte(']')
	case Array:
		fmt.Fprintf(p, "[%d]", t.Size)
	default:
		p.WriteString(string(t.Kind))
	}
	p.print(t.Elem)
	delete(p.numbers, t)
}

func (p *printer) printFields(t *Type) {
	p.WriteString(t.brief() + "{")
	for i, f := range t.Fields {
		if i > 0 {
			p.WriteString("; ")
		}
		if f.Removed {
			p.WriteByte('-')
		} else if f.New {
			p.WriteByte('+')
		}
		if p.WriteString(quote(f.Name)); f.Optional {
			p.WriteByte('?')
		}
		p.WriteByte(' ')
		p.print(f.Type)
	}
	p.WriteByte('}')
}

// brief leaves out the types within.
func (t *Type) brief() string {
	switch {
	case t.Kind == Pointer:
		return "a pointer"
	case t.Kind == Slice:
		return "a slice"
	case t.Kind == Map:
		return "a map"
	case t.Kind == Array:
		return fmt.Sprintf("an array of %d", t.Size)
	case t.Name != "":
		return string(t.Kind) + ":" + quote(t.Name)
	case t.Size > 0:
		return string(t.Kind) + strconv.Itoa(t.Size)
	}
	return string(t.Kind)
}

const (
	lower     = "abcdefghijklmnopqrstuvwxyz"
	digits    = "0123456789"
	wordBytes = lower + digits + "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"

	maxNesting = 1000
)

func quote(name string) string {
	if name == "" || strings.Trim(name, wordBytes) != "" {
		return strconv.Quote(name)
	}
	return name
}

// Parse undoes String.
func Parse(text string) (*Type, error) {
	if text == "" {
		return nil, nil
	}
	p := parser{rest: text}
	t := p.parse(0)
	if p.check(p.rest == ""); p.failed {
		return nil, fmt.Errorf("the shape %.60q is malformed before byte %d", text, len(text)-p.left+1)
	}
	return t, nil
}

type parser struct {
	rest string
	// numbered has nil for a type that can no longer be referred to.
	numbered []*Type
	failed   bool
	// left is the length of rest at the failure.
	left int
}

func (p *parser) check(ok bool) {
	if !ok && !p.failed {
		p.failed, p.left, p.rest = true, len(p.rest), ""
	}
}

func (p *parser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) run(of string) string {
	all := p.rest
	p.rest = strings.TrimLeft(all, of)
	return all[:len(all)-len(p.rest)]
}

func (p *parser) number() int {
	n, err := strconv.ParseInt(p.run(digits), 10, 32)
	p.check(err == nil)
	return int(n)
}

func (p *parser) name() string {
	if word := p.run(wordBytes); word != "" {
		return word
	}
	quoted, _ := strconv.QuotedPrefix(p.rest)
	name, err := strconv.Unquote(quoted)
	p.check(err == nil && p.take(quoted))
	return name
}

func (p *parser) parse(depth int) *Type {
	t := &Type{}
	switch p.check(depth < maxNesting); {
	case p.take("#"):
		n := p.number()
		if p.check(n > 0 && n <= len(p.numbered) && p.numbered[n-1] != nil); p.failed {
			return t
		}
		return p.numbered[n-1]
	case p.take("*"):
		t.Kind = Pointer
	case p.take("[]"):
		t.Kind = Slice
	case p.take("["):
		t.Kind, t.Size = Array, p.number()
		p.check(p.take("]"))
	case p.take("map["):
		t.Kind = Map
	case p.take("pair("):
		t.Kind = Pair
	default:
		if p.parseWord(t); !t.Kind.HasFields() {
			return t
		}
	}
	p.numbered = append(p.numbered, t)
	if t.Kind.HasFields() {
		p.parseFields(t, depth)
		return t
	}
	index := len(p.numbered) - 1
	if t.Kind == Map || t.Kind == Pair {
		t.Key = p.parse(depth + 1)
		p.check(t.Kind == Map && p.take("]") || t.Kind == Pair && p.take(","))
	}
	t.Elem = p.parse(depth + 1)
	p.check(t.Kind != Pair || p.take(")"))
	p.numbered[index] = nil
	return t
}

func (p *parser) parseWord(t *Type) {
	switch t.Kind = Kind(p.run(lower)); t.Kind {
	case Bool, String, Time, Any:
	case Int, Uint, Float:
		t.Size = p.number()
		p.check(slices.Contains([]int{32, 64}, t.Size) || t.Kind != Float && slices.Contains([]int{8, 16}, t.Size))
	case Bytes:
		if strings.TrimLeft(p.rest, digits) != p.rest {
			t.Size = p.number()
		}
	default:
		if p.check(t.Kind.HasFields() || t.Kind.MarshalsItself()); p.take(":") {
			t.Name = p.name()
		}
	}
}

func (p *parser) parseFields(t *Type, depth int) {
	p.check(p.take("{"))
	seen := map[string]bool{}
	for !p.failed && !p.take("}") {
		p.check(len(t.Fields) == 0 || p.take("; "))
		f := Field{Removed: p.take("-"), New: p.take("+"), Name: p.name(), Optional: p.take("?")}
		p.check(p.take(" ") && !seen[f.Name])
		f.Type, seen[f.Name] = p.parse(depth+1), true
		t.Fields = append(t.Fields, f)
	}
}
