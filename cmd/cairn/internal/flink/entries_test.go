package flink

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

var keyOne = cat(u8(5), i32(1), u8(0)) // group 5, Integer 1, the void namespace

func TestValueEncodings(t *testing.T) {
	array := func(name string) []byte { return simple("B.array.", name+"PrimitiveArray") }
	child := func(class string) []byte { return pojoOf(class, table(row("n", intSnap)), table(), table()) }
	family := pojoOf("Base", table(), table(row("A", child("A")), row("B", child("B"))), table(row("C", child("C"))))
	holder := func(field []byte) []byte { return pojoOf("P", table(row("f", field)), table(), table()) }
	for _, c := range []struct {
		name, kind  string
		snap, value []byte
		want        string
	}{
		{"booleans", "VALUE", array("Boolean"), counted(u8(1), u8(0)), "{list:[{bool:true},{bool:false}]}"},
		{"shorts", "VALUE", array("Short"), counted(u16(0xFFFE)), "{list:[{short:-2}]}"},
		{"chars", "VALUE", array("Char"), counted(u16(0xFFFE)), "{list:[{char:65534}]}"},
		{"ints", "VALUE", array("Int"), counted(i32(-3)), "{list:[{int:-3}]}"},
		{"floats", "VALUE", array("Float"), counted(i32(0x80000001)), "{list:[{float:80000001}]}"},
		{"doubles", "VALUE", array("Double"), counted(i64(1)), "{list:[{double:0000000000000001}]}"},
		{"padded null", "VALUE", tupleOf(nullable(8, longSnap), intSnap), cat(u8(1), i64(0), i32(7)), "{tuple:[null,{int:7}]}"},
		{"nullable", "VALUE", nullable(0, longSnap), cat(u8(0), i64(7)), "{long:7}"},
		{"registered subclass", "VALUE", family, cat(u8(8, 1, 2, 0), i32(7)), "{pojo:{class:B,fields:{n:{int:7}}}}"},
		{"described subclass", "VALUE", family, cat(u8(4), utf("C"), u8(2, 1)), "{pojo:{class:C,fields:{n:null}}}"},
		{"other subclass", "VALUE", family, cat(u8(4), utf("D"), u8('x')), "{opaque:subclass}\x04\x00\x01Dx"},
		{"Kryo field", "VALUE", holder(kryoSnap), u8(2, 0, 'x'), "{opaque:kryo}\x02\x00x"},
		{"null Kryo field", "VALUE", holder(kryoSnap), u8(2, 1), "{pojo:{class:P,fields:{f:null}}}"},
		{"custom field", "VALUE", holder(listOf(customSnap)), u8(2, 0, 'x'), "{opaque:custom}\x02\x00x"},
		{"unknown composite", "VALUE", composite("my.Either", 1, nil, intSnap, longSnap), u8('x'), "{opaque:custom}x"},
		{"unknown composite with data", "VALUE", composite("my.Row", 4, utf("a"), intSnap), u8('x'), "{opaque:custom}x"},
		{"two unknown parts", "VALUE", tupleOf(customSnap, intSnap, customSnap), u8('x'), "{opaque:custom}x"},
		{"oddly named parts", "VALUE", tupleOf(snap("my.A", 1, u8(9)), snap("my.B", 1)), u8('x'), "{opaque:custom}x"},
		{"newer snapshot", "VALUE", snap("B.EnumSerializer$EnumSerializerSnapshot", 9), u8('x'), "{opaque:custom}x"},
		{"reducing TTL", "REDUCING", withTTL(intSnap), cat(i64(99), i32(7)), "{int:7} @99"},
		{"aggregating TTL", "AGGREGATING", withTTL(tupleOf(intSnap)), cat(i64(99), i32(7)), "{tuple:[{int:7}]} @99"},
		{"TTL-aware", "VALUE", ttlAware(withTTL(intSnap)), cat(i64(99), i32(7)), "{int:7} @99"},
		{"TTL-aware list", "LIST", listOf(ttlAware(withTTL(intSnap))), cat(i64(99), i32(',')), "{int:44} @99"},
		{"custom TTL", "VALUE", withTTL(customSnap), cat(i64(99), u8('x')), "{opaque:custom}x @99"},
		{"Kryo list", "LIST", listOf(kryoSnap), []byte("x,y"), "{opaque:kryo}x,y unsplit"},
	} {
		t.Run(c.name, func(t *testing.T) {
			header := keyedHeader(false, intSnap, keyedState("s", c.kind, voidSnap, c.snap), keyedState("next", "VALUE", voidSnap, intSnap))
			wantLines(t, brief(t, keyedJob(header, run(0, keyOne, c.value), run(1, keyOne, i32(2)))),
				"s {int:1} "+c.want, "next {int:1} {int:2}")
		})
	}
}

func TestKeyEncodings(t *testing.T) {
	long := strings.Repeat("k", 300) // stored in 302 bytes
	for _, c := range []struct {
		name                   string
		key, namespace, stored []byte
		want                   string
	}{
		{"global window", intSnap, globalSnap, cat(i32(1), u8(0)), "{int:1}"},
		{"fixed key", tupleOf(intSnap), stringSnap, cat(i32(1), str("n")), "{tuple:[{int:1}]} {string:n}"},
		{"fixed namespace", stringSnap, nullable(4, intSnap), cat(str("k"), u8(0), i32(1)), "{string:k} {int:1}"},
		{"both variable", stringSnap, nullable(0, intSnap), cat(str(long), u8(46, 1), u8(0), i32(1), u8(5)), "{string:" + long + "} {int:1}"},
		{"Kryo key", kryoSnap, intSnap, cat(u8('k'), i32(1)), "{opaque:kryo}k {int:1}"},
		{"custom key", customSnap, voidSnap, u8('k', 0), "{opaque:custom}k"},
		{"custom key hides namespace", customSnap, stringSnap, []byte("kn"), "{opaque:custom}kn {opaque:custom}"},
		{"custom namespace", stringSnap, customSnap, cat(str("k"), u8('n')), "{string:k} {opaque:custom}n"},
		{"unpaired surrogates", stringSnap, voidSnap, cat(codeUnits(0xDC00, 0xD83D, 0xD83D, 0xDE42, 0xD7FF, 0xD800), u8(0)),
			"{string:\\udc00\\ud83d🙂\ud7ff\\ud800}"},
	} {
		t.Run(c.name, func(t *testing.T) {
			header := keyedHeader(false, c.key, keyedState("s", "VALUE", c.namespace, intSnap))
			wantLines(t, brief(t, keyedJob(header, run(0, cat(u8(5), c.stored), i32(2)))), "s "+c.want+" {int:2}")
		})
	}
}

func TestTimersHaveNoLengthSuffixes(t *testing.T) {
	const name = "_timer_state/processing_mine"
	header := keyedHeader(false, stringSnap, timerState(name, stringSnap, stringSnap))
	wantLines(t, brief(t, keyedJob(header, run(0, cat(u8(5), i64(1<<63-1), str("k"), str("n")), nil))),
		name+" {string:k} {string:n} {long:-1}")
}

func TestMapWithOpaqueParts(t *testing.T) {
	header := keyedHeader(false, intSnap,
		keyedState("keys", "MAP", voidSnap, mapOf(customSnap, intSnap)), keyedState("values", "MAP", voidSnap, mapOf(intSnap, kryoSnap)))
	wantLines(t, brief(t, keyedJob(header,
		run(0, cat(keyOne, u8('k')), cat(u8(0), i32(2))),
		run(1, cat(keyOne, i32(3)), u8(0, 'v')),
		run(1, cat(keyOne, i32(4)), u8(1, 0)))),
		"keys {int:1} {opaque:custom}k {int:2}", "values {int:1} {int:3} {opaque:kryo}v", "values {int:1} {int:4} null")
}

func TestKeyGroupPrefixWidth(t *testing.T) {
	header := keyedHeader(false, intSnap, keyedState("s", "VALUE", voidSnap, intSnap))
	for groups, prefix := range map[int64][]byte{128: u8(127), 129: u16(128), 32768: u16(32767)} {
		handle := keyedHandle(groups-1, header, group(run(0, cat(prefix, i32(1), u8(0)), i32(2))))
		f := metadata(4, operator("op", groups, counted(keyedSubtask(0, handle))))
		wantLines(t, brief(t, f), "s {int:1} {int:2}")
	}
}

func TestOperatorState(t *testing.T) {
	list := func(elem []byte) []byte {
		return cat(u16(1), utf("s"), i32(1), counted(), counted(role("VALUE", elem)), u16(0))
	}
	broadcast := func(k, v []byte) []byte {
		return cat(i32(6), u8(0), u16(0), u16(1), utf("s"), i32(2), counted(), counted(role("KEY", k), role("VALUE", v)))
	}
	identifier := framed(u8(0))[:10]
	bare := func(text string) []byte { return framed([]byte(text))[10:] }
	for name, c := range map[string]struct {
		handle []byte
		want   []string
	}{
		"version 5": {operatorHandle(cat(i32(5), list(intSnap)), "s", i32(1), i32(2)), []string{"s {int:1}", "s {int:2}"}},
		"compressed custom": {operatorHandle(cat(i32(6), u8(1), list(customSnap), identifier), "s", bare("a"), bare("bc")),
			[]string{"s {opaque:custom}a", "s {opaque:custom}bc"}},
		"compressed empty": {operatorHandle(cat(i32(6), u8(1), list(customSnap), identifier), "s"), nil},
		"one custom value": {operatorHandle(broadcast(intSnap, customSnap), "s", counted(cat(i32(1), u8('v')))),
			[]string{"s {int:1} {opaque:custom}v"}},
		"Kryo keys": {operatorHandle(broadcast(kryoSnap, intSnap), "s", counted([]byte("k1"), []byte("k2"))),
			[]string{"s {opaque:kryo}k1k2 {opaque:kryo} unsplit"}},
	} {
		t.Run(name, func(t *testing.T) { wantLines(t, brief(t, job(operatorSubtask(c.handle))), c.want...) })
	}
}

func TestListLargerThanTheLimitStreams(t *testing.T) {
	const elements, limit = 50_000, 4 << 10
	var stored [][]byte
	for i := range elements {
		stored = append(stored, str(fmt.Sprint("élément,", i)))
	}
	for _, compressed := range []bool{false, true} {
		data := group(run(0, keyOne, bytes.Join(stored, u8(','))))
		if compressed {
			data = framed(data)
		}
		header := keyedHeader(compressed, intSnap, keyedState("s", "LIST", voidSnap, listOf(stringSnap)))
		s := must(Open(t.Context(), job(keyedSubtask(0, keyedHandle(5, header, data))).store(t), Options{MaxValueBytes: limit}))
		next := 0
		for e, err := range s.Operators[0].Entries(t.Context(), Scan{}) {
			if err != nil || e.Index != next || e.Key.Int != 1 || e.Value.Text() != fmt.Sprint("élément,", next) || !bytes.Equal(e.RawValue, stored[next]) {
				t.Fatalf("element %d is %+v, error %v", next, e, err)
			}
			*e = Entry{}
			next++
		}
		if next != elements {
			t.Errorf("%d elements, want %d", next, elements)
		}
	}
}

func TestScanChoosesStatesAndStopsEarly(t *testing.T) {
	header := keyedHeader(false, intSnap, keyedState("bad", "VALUE", voidSnap, longSnap), keyedState("good", "LIST", voidSnap, listOf(intSnap)))
	o := keyedJob(header, run(0, keyOne, u8(1)), run(1, keyOne, cat(i32(7), u8(','), i32(8)))).open(t).Operators[0]
	var first int64
	for e, err := range o.Entries(t.Context(), Scan{Want: func(s *State) bool { return s == o.States[1] }}) {
		first = must(e, err).Value.Int
		break
	}
	if first != 7 {
		t.Errorf("the first value is %d", first)
	}
}

func TestNamesAreModifiedUTF8(t *testing.T) {
	d := sliceDecoder(utf("a\xC0\x80\xC3\xA9\xED\xA0\xBD\xED\xB9\x82\xED\xA0\xBD"), 0)
	if got := d.utf(); got != "a\x00é🙂\xED\xA0\xBD" || d.err != nil {
		t.Errorf("got %q, %v", got, d.err)
	}
	for _, bad := range []string{"\x80", "\xC3", "\xC3a", "\xE2\x82", "🙂"} {
		d = sliceDecoder(utf(bad), 0)
		if d.utf(); d.err == nil {
			t.Errorf("accepted %q", bad)
		}
	}
}
