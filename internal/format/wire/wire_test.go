package wire

import (
	"bytes"
	"testing"
)

// FuzzFrame checks the frame. Each package fuzzes the bodies of its own records.
func FuzzFrame(f *testing.F) {
	format := Format[[]byte]{Magic: "CAIRNTST", Version: 1}
	f.Add([]byte("body"), uint(9), byte(2))
	f.Add([]byte(format.Magic+"\x00\x01"), uint(12), byte(0x80))
	f.Fuzz(func(t *testing.T, body []byte, at uint, flip byte) {
		var got []byte
		_ = format.Decode(body, &got) // it must not panic
		record, err := format.Encode(&body)
		if err != nil {
			t.Fatal(err)
		}
		if err := format.Decode(record, &got); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("%x reads back as %x, %v", body, got, err)
		}
		at %= uint(len(record))
		if format.Decode(record[:at], &got) == nil {
			t.Errorf("a record cut at %d is accepted", at)
		}
		if record[at] ^= flip; flip != 0 && format.Decode(record, &got) == nil {
			t.Errorf("a record changed at %d is accepted", at)
		}
	})
}
