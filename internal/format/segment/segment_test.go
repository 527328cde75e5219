package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

var (
	groups = ref.Range{Start: 1, End: 4}
	points = statebackend.StateIDOf("points", statebackend.Point)
	queue  = statebackend.StateIDOf("queue", statebackend.Queue)
)

func pointKey(group int, name string) []byte {
	return statebackend.AppendKey(nil, group, points, []byte(name), nil)
}

func encode(b *Buffer) ([]byte, []Block) {
	draft := b.Seal()
	defer draft.Free()
	return draft.Encode(groups)
}

func sample() ([]byte, []Block) {
	var b Buffer
	b.Append(Create, pointKey(3, "c"), []byte("three"))
	b.Overwrite(b.Append(Put, pointKey(1, "a"), []byte("old")), len(pointKey(1, "a")), []byte("one"))
	b.Drop(b.Append(Put, pointKey(2, "x"), nil))
	b.Append(Put, pointKey(1, "b"), []byte("two"))
	b.Append(Delete, pointKey(1, "gone"), nil)
	return encode(&b)
}

func check(data []byte) (Index, error) {
	return Check(bytes.NewReader(data), ref.Object{Name: "name", Size: int64(len(data))})
}

func isDamage(err error) bool {
	damage, ok := errors.AsType[*ref.DamageError](err)
	return ok && damage.Object == "name"
}

func TestFormatIsAsDocumented(t *testing.T) {
	data, _ := sample()
	state := string(binary.BigEndian.AppendUint32(nil, uint32(points)))
	first := "\x0e" + state + "\x03\x03" + "\x01a\x00one" + "\x00" + "\x01b\x00two" + "\x05\x06" + "\x04gone\x00"
	second := "\x1e" + state + "\x03\x05" + "\x01c\x00three"
	want := []byte("CAIRNSEG\x00\x01\x00\x00\x00\x02")
	want = binary.BigEndian.AppendUint32(want, uint32(xxh3.Hash(want)))
	want = binary.BigEndian.AppendUint64(append(want, 0, 1, 0, 0, 0, byte(len(first))), xxh3.HashString(first))
	want = binary.BigEndian.AppendUint64(append(want, 0, 3, 0, 0, 0, byte(len(second))), xxh3.HashString(second))
	want = append(binary.BigEndian.AppendUint64(want, xxh3.Hash(want)), first+second...)
	if !bytes.Equal(data, want) {
		t.Fatalf("got  %x\nwant %x", data, want)
	}
	index, err := check(data)
	if offset, size := index.Within(ref.Range{Start: 2, End: 9}).Span(); err != nil || string(data[offset:offset+size]) != second {
		t.Errorf("groups from 2 on lie at %d+%d: %v", offset, size, err)
	}
}

func TestEveryFlipAndTruncationIsDamage(t *testing.T) {
	data, _ := sample()
	object := ref.Object{Name: "name", Size: int64(len(data))}
	spoilt := [][]byte{append(bytes.Clone(data), 0)}
	for bit := range 8 * len(data) {
		flipped := bytes.Clone(data)
		flipped[bit/8] ^= 1 << (bit % 8)
		spoilt = append(spoilt, flipped, data[:bit/8])
	}
	for _, content := range spoilt {
		if _, err := Check(bytes.NewReader(content), object); !isDamage(err) {
			t.Fatalf("%x gave %v", content, err)
		}
	}
}

func TestNewerVersionIsNotDamage(t *testing.T) {
	data, _ := sample()
	data[len(magic)+1]++
	binary.BigEndian.PutUint32(data[headerSize-4:], uint32(xxh3.Hash(data[:headerSize-4])))
	if _, err := check(data); !errors.Is(err, ref.ErrNewerFormat) || isDamage(err) {
		t.Errorf("got %v", err)
	}
}

func TestMergeKeepsTheLastChangeInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const deleted = "deleted"
	want := map[string]string{}
	var segments [][]Block
	var b Buffer
	for range 6 {
		written := map[string]bool{}
		for range 4000 {
			// Long shared prefixes and trailing zeros try each stage of the sort.
			key := statebackend.AppendHeader(nil, groups.Start+random.IntN(groups.Len()), queue+statebackend.StateID(random.IntN(2)))
			key = append(key, strings.Repeat("p", 35*random.IntN(3))...)
			key = append(binary.BigEndian.AppendUint16(key, uint16(random.IntN(600))), make([]byte, random.IntN(2))...)
			if written[string(key)] {
				continue
			}
			if written[string(key)] = true; random.IntN(4) == 0 {
				want[string(key)] = deleted
				b.Append(Delete, key, nil)
			} else {
				want[string(key)] = strings.Repeat("v", random.IntN(200))
				b.Append(Put, key, []byte(want[string(key)]))
			}
		}
		_, blocks := encode(&b)
		segments = append(segments, blocks)
	}
	keys := slices.Sorted(maps.Keys(want))
	err := new(Merger).Merge(segments, KeyOrder, func(c statebackend.Change) bool {
		if c.Delete {
			c.Value = []byte(deleted)
		}
		if string(c.Key) != keys[0] || string(c.Value) != want[keys[0]] {
			t.Fatalf("got %x = %q, want %x = %q", c.Key, c.Value, keys[0], want[keys[0]])
		}
		keys = keys[1:]
		return true
	})
	if err != nil || len(keys) > 0 {
		t.Errorf("%d keys are missing: %v", len(keys), err)
	}
}

func TestMergeCancelsOnlyWhatItSawCreated(t *testing.T) {
	for _, test := range []struct {
		ops     []Op
		changes int
	}{
		{[]Op{Create, Put, Delete}, 0},
		{[]Op{Put, Delete}, 1},
		{[]Op{Delete, Create, Delete}, 1},
		{[]Op{Create, Delete, Create}, 1},
	} {
		var segments [][]Block
		var b Buffer
		for _, op := range test.ops {
			b.Append(op, pointKey(1, "a"), nil)
			_, blocks := encode(&b)
			segments = append(segments, blocks)
		}
		changes := 0
		err := new(Merger).Merge(segments, AnyOrder, func(statebackend.Change) bool { changes++; return true })
		if err != nil || changes != test.changes {
			t.Errorf("%v gave %d changes: %v", test.ops, changes, err)
		}
	}
}

// FuzzSegment reads its input as a segment, and as a block behind sound checksums.
func FuzzSegment(f *testing.F) {
	data, blocks := sample()
	f.Add(data)
	f.Add(blocks[0].Data)
	f.Add([]byte("\x0c\xff\xff\x01\xff\xff\xff\x1f"))
	f.Fuzz(func(t *testing.T, input []byte) {
		if _, err := check(input); err != nil && !isDamage(err) && !errors.Is(err, ref.ErrNewerFormat) {
			t.Fatalf("an untyped error: %v", err)
		}
		framed, block := append(make([]byte, indexSize(1)), input...), []Block{{Group: 1, Data: input, Object: "name"}}
		putIndex(framed, block)
		_, checkErr := check(framed)
		var last []byte
		mergeErr := new(Merger).Merge([][]Block{block, block}, KeyOrder, func(c statebackend.Change) bool {
			if bytes.Compare(last, c.Key) >= 0 {
				t.Fatalf("%x follows %x", c.Key, last)
			}
			last = bytes.Clone(c.Key)
			return true
		})
		for _, err := range []error{checkErr, mergeErr} {
			if err != nil && !isDamage(err) {
				t.Fatalf("an untyped error: %v", err)
			}
		}
	})
}
