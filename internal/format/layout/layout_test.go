package layout

import (
	"bytes"
	"encoding/hex"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/statebackend"
)

func TestBytesNeverChange(t *testing.T) {
	for want, got := range map[string][]byte{
		"03":                     AppendHeader(nil, Header{Version: 3}),
		"410000000000000102":     AppendHeader(nil, Header{Version: 1, Clock: ProcessingTime, Timestamp: 258}),
		"80ffffffffffffffff":     AppendHeader(nil, Header{Clock: EventTime, Timestamp: -1}),
		"0000000000000007":       AppendSequence(nil, 7),
		"000000000000000000":     AppendMapKey(nil, nil),
		"313233343536373808":     AppendMapKey(nil, []byte("12345678")),
		"7fffffffffffffff016b00": AppendTimer(nil, -1, []byte("k"), nil),
		"016b0076":               AppendBroadcast(nil, []byte("k"), []byte("\x00v")),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestMapKeysArePrefixFreeAndKeepTheirOrder(t *testing.T) {
	keys := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0, 0, 0, 0, 0, 8, 9, 0xFF}), 0, 18)
	rapid.Check(t, func(t *rapid.T) {
		a, b := keys.Draw(t, "a"), keys.Draw(t, "b")
		memberA, memberB := AppendMapKey(nil, a), AppendMapKey(nil, b)
		if bytes.Compare(memberA, memberB) != bytes.Compare(a, b) || bytes.HasPrefix(memberA, memberB) != bytes.Equal(a, b) {
			t.Fatalf("the members are %x and %x", memberA, memberB)
		}
		if back, ok := ParseMapKey(nil, memberA); !ok || !bytes.Equal(back, a) {
			t.Fatalf("parsed as %x, %v", back, ok)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(AppendHeader(nil, Header{Version: 1, Clock: EventTime, Timestamp: 5}))
	f.Add(AppendMapKey(nil, []byte("more than one chunk")))
	f.Add(AppendTimer(nil, 5, []byte("key"), []byte("window")))
	f.Add(AppendSequence(statebackend.AppendKey(nil, 1, 2, []byte("key"), nil), 3))
	f.Fuzz(func(t *testing.T, data []byte) {
		same := func(what string, again []byte) {
			if !bytes.Equal(again, data) {
				t.Errorf("accepted as %s, but written as %x", what, again)
			}
		}
		if header, payload, ok := CutHeader(data); ok {
			same("a value", append(AppendHeader(nil, header), payload...))
		}
		if mapKey, ok := ParseMapKey(nil, data); ok {
			same("a map key", AppendMapKey(nil, mapKey))
		}
		// A length may be written with spare bytes, so these can only shrink.
		if at, key, namespace, ok := ParseTimer(data); ok && len(AppendTimer(nil, at, key, namespace)) > len(data) {
			t.Error("a timer is larger than its member")
		}
		if key, namespace, member, ok := ParseKey(data); ok && len(statebackend.AppendKey(nil, 0, 0, key, namespace))+len(member) > len(data) {
			t.Error("the parts of a key are larger than the key")
		}
	})
}
