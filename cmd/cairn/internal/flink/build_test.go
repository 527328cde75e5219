package flink

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/klauspost/compress/s2"
)

// This file writes by hand what Flink would. It spells out class names and
// magic numbers again, so that a slip in the reader's constants shows.

func cat(parts ...[]byte) []byte { return slices.Concat(parts...) }
func u8(values ...byte) []byte   { return values }
func u16(n int) []byte           { return binary.BigEndian.AppendUint16(nil, uint16(n)) }
func i32(n int64) []byte         { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
func i64(n int64) []byte         { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
func utf(ascii string) []byte    { return cat(u16(len(ascii)), []byte(ascii)) }
func blob(data []byte) []byte    { return cat(i32(int64(len(data))), data) }
func counted(items ...[]byte) []byte {
	return cat(i32(int64(len(items))), cat(items...))
}

func str(text string) []byte { return codeUnits(utf16.Encode([]rune(text))...) }

func codeUnits(units ...uint16) []byte {
	out := binary.AppendUvarint(nil, uint64(len(units)+1))
	for _, unit := range units {
		out = binary.AppendUvarint(out, uint64(unit))
	}
	return out
}

func snap(class string, version int64, body ...[]byte) []byte {
	class = strings.NewReplacer("~", "org.apache.flink", "B.", "org.apache.flink.api.common.typeutils.base.",
		"R.", "org.apache.flink.api.java.typeutils.runtime.").Replace(class)
	return cat(utf(class), i32(version), cat(body...))
}

func simple(prefix, name string) []byte {
	return snap(prefix+name+"Serializer$"+name+"SerializerSnapshot", 3)
}

func composite(class string, version int64, outer []byte, nested ...[]byte) []byte {
	return snap(class, 3, i32(911108), i32(version), outer, i32(1333245), i32(1), counted(nested...))
}

func table(rows ...[]byte) []byte { return cat(i64(0x4f2c69a3d70), counted(rows...)) }
func row(name string, snap []byte) []byte {
	return cat(utf(name), u8(1), blob(utf(name)), u8(1), blob(snap))
}

func pojoOf(class string, fields, registered, others []byte) []byte {
	return snap("R.PojoSerializerSnapshot", 2, utf(class), fields, registered, others)
}

func listOf(elem []byte) []byte { return composite("B.ListSerializerSnapshot", 1, nil, elem) }
func mapOf(k, v []byte) []byte  { return composite("B.MapSerializerSnapshot", 1, nil, k, v) }
func tupleOf(fields ...[]byte) []byte {
	return composite("R.TupleSerializerSnapshot", 2, utf("Tuple"), fields...)
}

func nullable(padding int64, inner []byte) []byte {
	return composite("R.NullableSerializer$NullableSerializerSnapshot", 2, i32(padding), inner)
}

func withTTL(inner []byte) []byte {
	return composite("~.runtime.state.ttl.TtlStateFactory$TtlSerializerSnapshot", 2, nil, longSnap, inner)
}

func ttlAware(inner []byte) []byte {
	return snap("~.runtime.state.ttl.TtlAwareSerializerSnapshot", 1, u8(1), inner)
}

var (
	intSnap    = simple("B.", "Int")
	longSnap   = simple("B.", "Long")
	stringSnap = simple("B.", "String")
	voidSnap   = simple("~.runtime.state.", "VoidNamespace")
	globalSnap = snap("~.streaming.api.windowing.windows.GlobalWindow$Serializer$GlobalWindowSerializerSnapshot", 3)
	kryoSnap   = snap("R.kryo.KryoSerializerSnapshot", 2, utf("my.Thing"), table(), table(), table(row("x", u8(9))))
	// customSnap has a body that looks like what may follow it.
	customSnap = snap("my.Snapshot", 1, utf(`{"schema":1}`), u8(0, 0), longSnap, u8(0))
)

func role(name string, snap []byte) []byte { return cat(utf(name+"_SERIALIZER"), i32(2), snap) }

func keyedState(name, kind string, namespace, value []byte) []byte {
	return cat(utf(name), i32(0), counted(cat(utf("KEYED_STATE_TYPE"), utf(kind))),
		counted(role("VALUE", value), role("NAMESPACE", namespace)))
}

func timerState(name string, key, namespace []byte) []byte {
	timer := composite("~.streaming.api.operators.TimerSerializerSnapshot", 2, nil, key, namespace)
	return cat(utf(name), i32(3), counted(), counted(role("VALUE", timer)))
}

func flag(set bool) []byte {
	if set {
		return u8(1)
	}
	return u8(0)
}

func keyedHeader(compressed bool, key []byte, states ...[]byte) []byte {
	return cat(i32(6), flag(compressed), i32(2), key, u16(len(states)), cat(states...))
}

// run is one entry of a state, whose key begins with the key group.
func run(state int, key, value []byte) []byte {
	return cat(u16(state), blob(cat(u8(key[0]|0x80), key[1:])), blob(value))
}

func group(runs ...[]byte) []byte { return cat(cat(runs...), u16(0xFFFF)) }

func framed(data []byte) []byte {
	var out bytes.Buffer
	w := s2.NewWriter(&out, s2.WriterSnappyCompat(), s2.WriterConcurrency(1))
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

func inline(data []byte) []byte { return cat(u8(1), utf("label"), blob(data)) }

// keyedHandle has one key group, which may be nil.
func keyedHandle(number int64, header, data []byte) []byte {
	offset := int64(len(header))
	if data == nil {
		offset = 0
	}
	return cat(u8(7), i32(number), counted(i64(offset)), inline(cat(header, data)))
}

// operatorHandle has one state.
func operatorHandle(header []byte, name string, elements ...[]byte) []byte {
	var offsets [][]byte
	for _, element := range elements {
		offsets, header = append(offsets, i64(int64(len(header)))), cat(header, element)
	}
	return cat(i32(1), u8(4), counted(cat(utf(name), u8(0), counted(offsets...))), inline(header))
}

func keyedSubtask(index int64, handle []byte) []byte {
	return cat(i32(index), i32(0), i32(0), handle, u8(0), i32(0), i32(0))
}

func operatorSubtask(handle []byte) []byte {
	return cat(i32(0), handle, i32(0), u8(0, 0), i32(0), i32(0))
}

// operator has parallelism 4 and no coordinator. From version 5, named must precede it.
func operator(uid string, keyGroups int64, subtasks []byte) []byte {
	id := IDOf(uid)
	return cat(id[:], i32(4), i32(keyGroups), u8(0), subtasks)
}

func named(uid string) []byte { return cat(utf("name of "+uid), utf(uid)) }

func metadata(version int64, operators ...[]byte) files {
	data := cat(i32(0x4960672D), i32(version), i64(42), counted(cat(i32(0xC96B1696), blob(u8(1, 2)))), counted(operators...))
	if version >= 4 {
		data = cat(data, u8(0xAC, 0xED, 0, 5, 0x70))
	}
	return files{"_metadata": data}
}

// job is a savepoint with the one operator "op", of 128 key groups.
func job(subtasks ...[]byte) files {
	return metadata(6, cat(named("op"), operator("op", 128, counted(subtasks...))))
}

// keyedJob has its entries in key group 5.
func keyedJob(header []byte, runs ...[]byte) files {
	return job(keyedSubtask(0, keyedHandle(5, header, group(runs...))))
}

// brief lists the entries of the first operator, each with only the parts that it has.
func brief(t *testing.T, f files) (lines []string) {
	t.Helper()
	for e, err := range f.open(t).Operators[0].Entries(t.Context(), Scan{}) {
		if err != nil {
			t.Fatal(err)
		}
		line := []byte(e.State.Name)
		for i, v := range []Value{e.Key, e.Namespace, e.MapKey, e.Value} {
			if !v.IsNull() || i == 3 {
				line = v.AppendJSON(append(line, ' '))
			}
			if v.IsOpaque() {
				line = append(line, v.Bytes...)
			}
		}
		if e.HasTTL {
			line = appendLong(append(line, " @"...), e.TTLTimestamp)
		}
		if e.Unsplit {
			line = append(line, " unsplit"...)
		}
		lines = append(lines, strings.ReplaceAll(string(line), `"`, ""))
	}
	return lines
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
