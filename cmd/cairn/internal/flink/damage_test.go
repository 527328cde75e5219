package flink

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/ref"
)

func isDamage(err error) bool {
	_, ok := errors.AsType[*ref.DamageError](err)
	return ok
}

// readFrugally fails the test if reading allocates much more than a sound fixture does.
func readFrugally(t *testing.T, f files) error {
	t.Helper()
	store := f.store(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := read(t.Context(), store, Options{})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 16<<20 {
		t.Errorf("allocated %d bytes, with the result %v", allocated, err)
	}
	return err
}

func TestTruncationIsDamage(t *testing.T) {
	sound := keyedJob(intHeader, run(0, keyOne, i32(2)))["_metadata"]
	for size := range len(sound) - 1 { // The last byte belongs to the properties, which are not read.
		if err := readFrugally(t, files{"_metadata": sound[:size]}); !isDamage(err) {
			t.Errorf("metadata of %d bytes: %v", size, err)
		}
	}
	for _, compressed := range []bool{false, true} {
		header := keyedHeader(compressed, intSnap, keyedState("s", "LIST", voidSnap, listOf(stringSnap)), keyedState("k", "VALUE", voidSnap, kryoSnap))
		data := group(run(0, keyOne, cat(str("a"), u8(','), str("é"))), run(1, keyOne, u8(1, 2, 3)))
		if compressed {
			data = framed(data)
		}
		for size := range len(data) + 1 {
			if err := readFrugally(t, job(keyedSubtask(0, keyedHandle(5, header, data[:size])))); isDamage(err) != (size < len(data)) {
				t.Errorf("%d of %d bytes of a key group: %v", size, len(data), err)
			}
		}
		for size := 0; size < len(header); size += 3 {
			if err := readFrugally(t, job(keyedSubtask(0, keyedHandle(5, header[:size], data)))); !isDamage(err) {
				t.Errorf("header of %d bytes: %v", size, err)
			}
		}
	}
}

func TestForgedStructureIsDamage(t *testing.T) {
	huge := i32(1<<31 - 1)
	value := func(snap, stored []byte) files {
		return keyedJob(keyedHeader(false, intSnap, keyedState("s", "VALUE", voidSnap, snap)), run(0, keyOne, stored))
	}
	deep, deepPOJO := intSnap, intSnap
	for range maxDepth {
		deep, deepPOJO = listOf(deep), pojoOf("P", table(row("f", deepPOJO)), table(), table())
	}
	badCRC := framed(intGroup)
	badCRC[len(badCRC)-3] ^= 1
	compressedHeader := keyedHeader(true, intSnap, keyedState("s", "VALUE", voidSnap, intSnap))
	for name, f := range map[string]files{
		"subtask count":     metadata(4, operator("op", 128, huge)),
		"subtask index":     job(keyedSubtask(4, intHandle)),
		"repeated subtask":  job(keyedSubtask(0, intHandle), keyedSubtask(0, intHandle)),
		"repeated operator": metadata(4, operator("op", 128, counted()), operator("op", 128, counted())),
		"offset count":      job(keyedSubtask(0, cat(u8(7), i32(0), huge))),
		"offset":            job(keyedSubtask(0, cat(u8(7), i32(0), counted(i64(1<<62)), inline(intHeader)))),
		"negative offset":   job(keyedSubtask(0, cat(u8(7), i32(0), counted(i64(-1)), inline(intHeader)))),
		"inline length":     job(keyedSubtask(0, cat(u8(7), i32(0), counted(), u8(1), utf(""), huge))),
		"key-group range":   job(keyedSubtask(0, keyedHandle(128, intHeader, nil))),
		"key's group":       job(keyedSubtask(0, keyedHandle(6, intHeader, intGroup))),
		"no states":         keyedJob(keyedHeader(false, intSnap), run(0, keyOne, i32(2))),
		"state ID":          keyedJob(intHeader, run(1, keyOne, i32(2))),
		"key length":        keyedJob(intHeader, cat(u16(0), huge)),
		"empty key":         keyedJob(intHeader, cat(u16(0), blob(nil), blob(nil))),
		"long key":          keyedJob(intHeader, run(0, cat(keyOne, u8(0)), i32(2))),
		"value length":      keyedJob(intHeader, cat(run(0, keyOne, nil)[:12], huge)),
		"after the group":   keyedJob(intHeader, intGroup),
		"checksum":          job(keyedSubtask(0, keyedHandle(5, compressedHeader, badCRC))),
		"long value":        value(intSnap, i64(1)),
		"string length":     value(stringSnap, u8(0xFF, 0xFF, 0xFF, 0xFF, 7)),
		"code unit":         value(stringSnap, u8(2, 0xFF, 0xFF, 4)),
		"byte count":        value(simple("B.array.", "BytePrimitiveArray"), huge),
		"list count":        value(listOf(intSnap), huge),
		"negative count":    value(mapOf(intSnap, intSnap), i32(-1)),
		"padding":           value(nullable(1<<31-1, intSnap), u8(1)),
		"enum":              value(snap("B.EnumSerializer$EnumSerializerSnapshot", 3, utf("E"), counted(utf("A"))), i32(1)),
		"subclass tag":      value(pojoOf("P", table(), table(), table(row("C", intSnap))), cat(u8(8, 0), i32(1))),
		"empty tuple":       value(listOf(tupleOf()), i32(0)),
		"deep lists":        value(deep, i32(0)),
		"deep POJOs":        value(deepPOJO, u8(1)),
		"separator": keyedJob(keyedHeader(false, intSnap, keyedState("s", "LIST", voidSnap, listOf(intSnap))),
			run(0, keyOne, cat(i32(1), u8(';'), i32(2)))),
		"length suffix": keyedJob(keyedHeader(false, stringSnap, keyedState("s", "VALUE", stringSnap, intSnap)),
			run(0, cat(u8(5), str("k"), u8(2), str("n"), u8(3)), i32(2))),
	} {
		if err := readFrugally(t, f); !isDamage(err) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSearchForUnknownSnapshotsIsBounded(t *testing.T) {
	// Every state can end in many places, and no choice leads to the end of the header.
	states := slices.Repeat([][]byte{keyedState("s", "VALUE", customSnap, customSnap)}, 40)
	header := keyedHeader(false, intSnap, append(states, nil)...)
	if _, err := parseHeader(header, true); err == nil || !strings.Contains(err.Error(), "my.Snapshot") {
		t.Error(err)
	}
	if h, err := parseHeader(keyedHeader(false, intSnap, states...), true); err != nil || len(h.states) != len(states) {
		t.Error(err)
	}
}

func TestValuesBeyondTheLimit(t *testing.T) {
	const limit = 100_000
	for name, c := range map[string]struct{ snap, value []byte }{
		"stored":  {stringSnap, str(strings.Repeat("é", limit-1))},
		"decoded": {listOf(intSnap), cat(i32(2000), make([]byte, 8000))},
		"opaque":  {kryoSnap, make([]byte, limit+1)},
	} {
		store := keyedJob(keyedHeader(false, intSnap, keyedState("s", "VALUE", voidSnap, c.snap)), run(0, keyOne, c.value)).store(t)
		var last error
		for _, last = range must(Open(t.Context(), store, Options{MaxValueBytes: limit})).Operators[0].Entries(t.Context(), Scan{}) {
		}
		if !errors.Is(last, ErrValueTooLarge) || isDamage(last) {
			t.Errorf("%s: %v", name, last)
		}
		if err := read(t.Context(), store, Options{MaxValueBytes: limit}); (err == nil) != (name == "opaque") {
			t.Errorf("%s: a dump keeps no opaque bytes, but gave %v", name, err)
		}
	}
}

// A flip may go unnoticed, since only compressed data has checksums. It must not cost much, or panic.
func TestFlippedBitsAndForgedLengthsInFixtures(t *testing.T) {
	const rounds = 40
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range canonicalFixtures {
		sound, noticed := fixtureFiles(name), 0
		names := slices.Sorted(maps.Keys(sound))
		for round := range rounds {
			f, file := maps.Clone(sound), names[random.IntN(len(names))]
			f[file] = bytes.Clone(f[file])
			if at := random.IntN(len(f[file])); round%2 == 0 {
				f[file][at] ^= 1 << random.IntN(8)
			} else {
				copy(f[file][at:], i32(1<<31-1))
			}
			if readFrugally(t, f) != nil {
				noticed++
			}
		}
		if noticed < rounds/3 {
			t.Errorf("%s: noticed only %d of %d changes", name, noticed, rounds)
		}
	}
}

// checkDump requires that whatever is dumped, even before an error, is JSON.
func checkDump(t *testing.T, f files) {
	s, err := Open(t.Context(), f.store(t), Options{MaxValueBytes: 1 << 20})
	if err != nil {
		return
	}
	var out bytes.Buffer
	_ = s.Dump(t.Context(), &out, nil)
	for line := range bytes.Lines(out.Bytes()) {
		if !json.Valid(line) {
			t.Fatalf("not JSON: %q", line)
		}
	}
}

func FuzzMetadata(f *testing.F) {
	f.Add(fixtureFiles("v2.2-kryo")["_metadata"])
	f.Add(fixtureFiles("v2.2-native-rocksdb")["_metadata"])
	f.Add(metadata(3, operator("op", 128, counted(i32(-2), keyedSubtask(0, intHandle))))["_metadata"])
	f.Fuzz(func(t *testing.T, data []byte) { checkDump(t, files{"_metadata": data}) })
}

func FuzzKeyedStream(f *testing.F) {
	states := [][]byte{
		keyedState("m", "MAP", stringSnap, mapOf(intSnap, withTTL(stringSnap))),
		keyedState("l", "LIST", voidSnap, listOf(customSnap)),
		timerState("_timer_state/event_x", stringSnap, voidSnap),
	}
	data := group(run(0, cat(u8(5), str("k"), u8(2), str("n"), u8(2), i32(1)), cat(u8(0), i64(1), str("v"))),
		run(1, cat(u8(5), str("k"), u8(0)), u8(1)), run(2, cat(u8(5), i64(1), str("k"), u8(0)), nil))
	f.Add(keyedHeader(false, stringSnap, states...), data)
	f.Add(keyedHeader(true, stringSnap, states...), framed(data))
	f.Add(keyedHeader(false, kryoSnap, states...), data)
	f.Fuzz(func(t *testing.T, header, data []byte) {
		checkDump(t, job(keyedSubtask(0, keyedHandle(5, header, data))))
	})
}

func FuzzOperatorStream(f *testing.F) {
	state := func(category int64) []byte {
		return cat(u16(1), utf("s"), i32(category), counted(), counted(role("KEY", intSnap), role("VALUE", stringSnap)))
	}
	f.Add(cat(i32(5), state(1), u16(0)), str("v"))
	f.Add(cat(i32(6), u8(1), u16(0), state(2)), framed(counted(cat(i32(1), str("v")))))
	f.Fuzz(func(t *testing.T, header, element []byte) {
		checkDump(t, job(operatorSubtask(operatorHandle(header, "s", element))))
	})
}

func FuzzSnapshotAndValue(f *testing.F) {
	f.Add(pojoOf("P", table(row("f", listOf(nullable(0, stringSnap)))), table(row("A", kryoSnap)), table()), cat(u8(2, 0), counted(cat(u8(0), str("é🙂")))))
	f.Add(tupleOf(mapOf(intSnap, longSnap), customSnap), cat(counted(cat(i32(1), u8(1))), u8(1)))
	f.Add(ttlAware(withTTL(snap("B.EnumSerializer$EnumSerializerSnapshot", 3, utf("E"), counted(utf("A"))))), cat(i64(1), i32(0)))
	f.Fuzz(func(t *testing.T, snapshot, value []byte) {
		checkDump(t, keyedJob(keyedHeader(false, intSnap, keyedState("s", "VALUE", voidSnap, snapshot)), run(0, keyOne, value)))
	})
}

func BenchmarkEntries(b *testing.B) {
	var runs [][]byte
	for i := range int64(100_000) {
		runs = append(runs, run(0, cat(u8(5), str("a key of some length"), u8(0)), cat(i64(i), str(strings.Repeat("v", 60)))))
	}
	o := keyedJob(keyedHeader(false, stringSnap, keyedState("s", "VALUE", voidSnap, tupleOf(longSnap, stringSnap))), runs...).open(b).Operators[0]
	b.SetBytes(o.Bytes)
	for b.Loop() {
		for e, err := range o.Entries(b.Context(), Scan{}) {
			must(e, err)
		}
	}
}
