package bytekey_test

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

func TestKeyLayoutNeverChanges(t *testing.T) {
	key := statebackend.AppendKey(nil, 0x0102, statebackend.StateIDOf("counts", statebackend.Row), []byte("ab"), []byte("w"))
	if got, want := hex.EncodeToString(key), "0102"+"4777ce15"+"026162"+"0177"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRowSize(t *testing.T) {
	key := func(shape statebackend.Shape, member string) []byte {
		return append(statebackend.AppendKey(nil, 1, statebackend.StateIDOf("s", shape), []byte("key"), nil), member...)
	}
	const malformed, row = -1, bytekey.HeaderSize + 5
	for name, test := range map[string]struct {
		key  []byte
		want int
	}{
		"point":               {key(statebackend.Point, ""), row},
		"row":                 {key(statebackend.Row, "member"), row},
		"queue":               {key(statebackend.Queue, "member"), bytekey.HeaderSize},
		"point with a member": {key(statebackend.Point, "member"), malformed},
		"unknown shape":       {key(statebackend.Queue+1, ""), malformed},
		"no namespace":        {key(statebackend.Row, "")[:row-1], malformed},
		"cut in the key":      {key(statebackend.Row, "")[:row-2], malformed},
		"cut in the header":   {key(statebackend.Queue, "")[:bytekey.HeaderSize-1], malformed},
	} {
		if size, ok := bytekey.RowSize(test.key); ok != (test.want != malformed) || ok && size != test.want {
			t.Errorf("%s: got %d, %t; want %d", name, size, ok, test.want)
		}
	}
}

func FuzzKeysRoundTripAndArePrefixFree(f *testing.F) {
	f.Add([]byte("key"), []byte(""), []byte("key2"), []byte(""))
	f.Add([]byte("ab"), []byte("c"), []byte("a"), []byte("bc"))
	f.Add([]byte(""), []byte("\x00"), []byte(""), []byte("\x00\xff"))
	f.Add(make([]byte, 128), []byte(""), make([]byte, 127), []byte(""))
	f.Fuzz(func(t *testing.T, userKey, namespace, otherKey, otherNamespace []byte) {
		const group = statebackend.MaxKeyGroups - 1
		state := statebackend.StateIDOf(string(namespace), statebackend.Row)
		key := statebackend.AppendKey(nil, group, state, userKey, namespace)
		gotKey, rest, _ := bytekey.CutField(key[bytekey.HeaderSize:])
		gotNamespace, rest, ok := bytekey.CutField(rest)
		if !ok || len(rest) > 0 || !bytes.Equal(gotKey, userKey) || !bytes.Equal(gotNamespace, namespace) ||
			bytekey.GroupOf(key) != group || bytekey.StateOf(key) != state || state.Shape() != statebackend.Row {
			t.Errorf("%x does not decode to its parts", key)
		}
		other := statebackend.AppendKey(nil, group, state, otherKey, otherNamespace)
		if same := bytes.Equal(userKey, otherKey) && bytes.Equal(namespace, otherNamespace); bytes.HasPrefix(other, key) != same {
			t.Errorf("%x and %x: one begins the other, or they differ for the same parts", key, other)
		}
	})
}

func FuzzRowSize(f *testing.F) {
	f.Add([]byte("\x00\x01\x40\x00\x00\x00\x01k\x00member"))
	f.Add([]byte("\x00\x01\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, key []byte) {
		if size, ok := bytekey.RowSize(key); ok {
			if again, ok := bytekey.RowSize(key[:size]); !ok || again != size {
				t.Errorf("the row of %x has %d bytes, but its own row has %d, %t", key, size, again, ok)
			}
		}
	})
}
