package shape

import (
	"strings"
	"testing"
)

func parse(t testing.TB, text string) *Type {
	t.Helper()
	parsed, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

var samples = []string{
	"bytes16", "[]#1", "*#1", "pair(any,map[string][3]float32)", `object{"a b"? *int64; -b json:Number}`,
	"struct:Node{Next *#1; Left []struct:Leaf{+A time}; Right #4}",
}

func TestShapesReadBackAsTheyPrint(t *testing.T) {
	for _, text := range samples {
		if got := parse(t, text).String(); got != text {
			t.Errorf("%s prints as %s", text, got)
		}
	}
	for _, text := range []string{
		"int", "int7", "float8", "#1", "[]#2", "pair(*bool,#2)", "struct{A bool; A bool}", "struct{A bool", "chan", "bool ", "array",
		strings.Repeat("*", 1<<20) + "bool",
	} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.40s was accepted", text)
		}
	}
}

func TestEvolve(t *testing.T) {
	for _, c := range []struct{ stored, declared, want string }{
		{"struct{A int8; B string}", "struct{C bool; A int64}", "struct{C bool; A int64; -B string}"},
		{"struct{A bool; -B int8}", "struct{A bool; C int8}", "struct{A bool; C int8; -B int8}"},
		{"struct{A bool; -B int8}", "struct{B int16}", "struct{B int16; -A bool}"},
		{"struct{A bool; B int8}", "struct{A bool; +C int8}", "struct{A bool; +C int8; -B int8}"},
		{"[2]uint32", "[]*int64", "[]*int64"},
		{"map[int8]int32", "map[int16]float64", "map[int16]float64"},
		{"bytes4", "bytes", "bytes"},
		{"object{ID int64}", "object{id int64}", "object{id int64}"},
		{"message{1 int32}", "message{2 int32}", "message{2 int32; -1 int32}"},
		{"struct{N *#1; V int8}", "struct{N *struct{N *#3; V int16}; V int32}", "struct{N *struct{N *#3; V int16}; V int32}"},
	} {
		got, err := Evolve(parse(t, c.stored), parse(t, c.declared))
		if err != nil || got.String() != c.want {
			t.Errorf("%s to %s gives %s, %v", c.stored, c.declared, got, err)
		} else if again, err := Evolve(got, parse(t, c.declared)); err != nil || again.String() != c.want {
			t.Errorf("declaring %s again gives %s, %v", c.declared, again, err)
		}
	}
}

func TestEvolveNamesTheFieldAndTheWayOut(t *testing.T) {
	for _, c := range []struct{ stored, declared, words string }{
		{"struct{A []struct{B int64}}", "struct{A []struct{B string}}", `"A.B" string int64 Upgrade`},
		{"struct{A int64}", "struct{A int32}", `"A" Upgrade`},
		{"struct{A int8}", "struct{A uint64}", `"A"`},
		{"struct{A uint64}", "struct{A int64}", `"A"`},
		{"struct{A int64}", "struct{A float64}", `"A"`},
		{"struct{A *bool}", "struct{A bool}", `"A" pointer`},
		{"struct{A bytes}", "struct{A bytes8}", `"A"`},
		{"struct{A text:Addr}", "struct{A text:Int}", `"A" Addr`},
		{"struct{A bool; -B int8}", "struct{A bool; B string}", `"B" removed tag`},
		{"struct{A bool; B int8}", "struct{A bool; C *uint32}", `"C" renamed cairn:"B" cairn:",new" Upgrade`},
		{"object{A int64}", "object{B string}", `"B" json:"A"`},
		{"struct{A bool; ID int8}", "struct{A bool; Id string}", `"Id" renamed`},
		{"struct{A bool; B int8}", "struct{A bool; In struct{B int8}}", `"In.B" moved`},
		{"struct{In struct{A bool; B int8}}", "struct{In struct{A bool}; B int8}", `"In.B" moved`},
		{"map[struct{A bool; B int8}]bool", "map[struct{A bool}]bool", `"B" keys Upgrade`},
		{"message{1 int64}", "message{1 binary:sint64}", `"1"`},
	} {
		_, err := Evolve(parse(t, c.stored), parse(t, c.declared))
		for word := range strings.FieldsSeq(c.words) {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("%s to %s gives %v, which lacks %s", c.stored, c.declared, err, word)
			}
		}
	}
}

func TestSameSeesEveryChangeButTheTypesName(t *testing.T) {
	stored := parse(t, "object:Route{From string; To []int32}")
	if err := Same(stored, parse(t, "object:Leg{From string; To []int32}")); err != nil {
		t.Error(err)
	}
	for _, declared := range []string{
		"object{To []int32; From string}", "object{From string}", "object{From string; To []int64}",
		"object{From string; To? []int32}", "object{From string; To []int32; Via bool}",
	} {
		if Same(stored, parse(t, declared)) == nil {
			t.Errorf("%s passes for the same", declared)
		}
	}
}

func FuzzParse(f *testing.F) {
	for i, text := range samples {
		f.Add(text, samples[(i+1)%len(samples)])
		f.Add(text, text)
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		a, errA := Parse(first)
		b, errB := Parse(second)
		if errA != nil || errB != nil {
			return
		}
		if err := Same(a, parse(t, a.String())); err != nil {
			t.Errorf("%s changes when it is printed: %v", first, err)
		}
		if evolved, err := Evolve(a, b); err == nil {
			parse(t, evolved.String())
		}
	})
}
