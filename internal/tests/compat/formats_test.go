package compat

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/testkit/specimen"
)

// This file is a second reader of canonical savepoints. It is written from
// docs/formats.md, and uses none of the code that writes them.

// structure is a CBOR map with integer keys.
type structure map[int]cbor.RawMessage

func get[T any](s structure, key int) (value T) {
	if s[key] != nil {
		specimen.Do(cbor.Unmarshal(s[key], &value))
	}
	return value
}

func unframe(t *testing.T, magic string, record []byte) (body structure) {
	end := len(record) - 8
	if string(record[:9]) != magic+"\x00" || record[9] < 1 || record[9] > 2 || xxh3.Hash(record[:end]) != binary.BigEndian.Uint64(record[end:]) {
		t.Fatalf("the frame of %s is not as documented", magic)
	}
	specimen.Do(cbor.Unmarshal(record[10:end], &body))
	return body
}

type input struct{ *bytes.Buffer }

func (in input) number(size int) (n uint64) {
	for _, b := range in.Next(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (in input) uvarint() int { return int(must(binary.ReadUvarint(in))) }

// record is an entry of keyed state. Its key has no header.
type record struct {
	group, state uint64
	key, value   []byte
}

func readSegment(t *testing.T, data []byte) (records []record) {
	index := input{bytes.NewBuffer(data)}
	start, extents, check := string(index.Next(10)), int(index.number(4)), index.number(4)
	blocks := input{bytes.NewBuffer(data[18+14*extents:])}
	if start != "CAIRNSEG\x00\x01" || check != xxh3.Hash(data[:14])&math.MaxUint32 || blocks.number(8) != xxh3.Hash(data[:18+14*extents]) {
		t.Fatal("the index of a segment is not as documented")
	}
	for range extents {
		r, block := record{group: index.number(2)}, input{bytes.NewBuffer(blocks.Next(int(index.number(4))))}
		if index.number(8) != xxh3.Hash(block.Bytes()) {
			t.Fatal("a block has another checksum")
		}
		for keySize, valueSize := 0, 0; block.Len() > 0; {
			flags := block.number(1)
			if flags&1 != 0 {
				t.Fatal("a canonical savepoint has a delete")
			}
			if flags&2 != 0 {
				r.state = block.number(4)
			}
			if flags&4 != 0 {
				keySize = block.uvarint()
			}
			if flags&8 != 0 {
				valueSize = block.uvarint()
			}
			r.key, r.value = block.Next(keySize), block.Next(valueSize)
			records = append(records, r)
		}
	}
	return records
}

func readRecords(t *testing.T, files objects, operator structure) (records []record) {
	for _, task := range get[[]structure](operator, 3) {
		for _, part := range get[[]structure](task, 1) {
			groups := get[structure](part, 1)
			for position, segment := range get[[]structure](part, 3) {
				object := get[structure](segment, 2)
				data := files[get[string](object, 1)]
				if part[2] != nil || get[int](segment, 1) != position || get[int](object, 2) != len(data) || get[uint64](object, 3) != xxh3.Hash(data) {
					t.Fatal("a part is not as documented")
				}
				for _, r := range readSegment(t, data) {
					if get[uint64](groups, 1) <= r.group && r.group < get[uint64](groups, 2) {
						records = append(records, r)
					}
				}
			}
		}
	}
	return records
}

// exportLine returns the key of an entry. If its codecs are simple, it also returns its line in an export.
func exportLine(state structure, r record) (key []byte, line string) {
	signed := func(in input) int64 { return int64(in.number(8) ^ 1<<63) }
	stored, value, rest := input{bytes.NewBuffer(r.key)}, input{bytes.NewBuffer(r.value)}, ""
	if r.state>>30 == 2 {
		rest = fmt.Sprintf(`"at":%d`, signed(stored))
	} else if strings.Join(get[[]string](state, 6), " ") == "int64" {
		if clock := value.number(1) >> 6; clock != 0 {
			rest = fmt.Sprintf(`,"stamp":%d`, value.number(8)) + map[uint64]string{2: `,"stamp_clock":"event"`}[clock]
		}
		if n := signed(value); -1<<53 < n && n < 1<<53 {
			rest = fmt.Sprintf(`"value":%d%s`, n, rest)
		} else {
			rest = fmt.Sprintf(`"value":"%d"%s`, n, rest)
		}
	}
	key = stored.Next(stored.uvarint())
	if rest == "" || stored.uvarint() > 0 || strings.Trim(string(key), "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return key, ""
	}
	return key, fmt.Sprintf(`"state":%q,"key":%q,%s}`, get[string](state, 1), key, rest)
}

func checkAgainstTheFormatsPage(t *testing.T, root string) {
	shapes := map[string]uint64{"list": 1, "map": 1, "event-timers": 2, "processing-timers": 2}
	files, export := read(filepath.Join(root, "canonical")), string(must(os.ReadFile(filepath.Join(root, "export.jsonl"))))
	manifest := unframe(t, "CAIRNSAV", files["manifest"])
	operator, states := get[[]structure](manifest, 7)[0], map[uint64]structure{}
	for _, state := range get[[]structure](unframe(t, "CAIRNCAT", get[[]byte](operator, 2)), 1) {
		states[shapes[get[string](state, 2)]<<30|xxh3.HashString(get[string](state, 1))&(1<<30-1)] = state
	}
	records, compared := readRecords(t, files, operator), 0
	for _, r := range records {
		key, line := exportLine(states[r.state], r)
		if states[r.state] == nil || r.group != xxh3.Hash(key)>>32*get[uint64](manifest, 4)>>32 || !strings.Contains(export, line) {
			t.Errorf("the record %x, read as %q, is not as documented", r, line)
		}
		if line != "" {
			compared++
		}
	}
	if keyed := strings.Count(export, `,"key":`) + strings.Count(export, `,"key_base64":`); len(records) != keyed || compared < 10 {
		t.Errorf("read %d records of %d, and compared %d", len(records), keyed, compared)
	}
}
