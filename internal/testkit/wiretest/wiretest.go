// Package wiretest checks that a record's format stays as it was released.
package wiretest

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
)

const versionOffset, checksumSize = 8, 8

// Unsealed returns a record without its checksum, as the seed of a fuzz target.
func Unsealed(record []byte) []byte { return bytes.Clone(record[:len(record)-checksumSize]) }

// Seal returns data with a sound checksum, so that damage to it reaches the decoder.
func Seal(data []byte) []byte {
	return binary.BigEndian.AppendUint64(slices.Clip(data), xxh3.Hash(data))
}

// Newer returns a record with the next version, as a later release might write it.
func Newer(record []byte) []byte {
	data := Unsealed(record)
	binary.BigEndian.PutUint16(data[versionOffset:], binary.BigEndian.Uint16(data[versionOffset:])+1)
	return Seal(data)
}

// Frozen checks that the released record, given in hex, still reads as want, and that a newer one is refused.
func Frozen[T any](t testing.TB, format wire.Format[T], released string, want T) {
	t.Helper()
	var got T
	record, err := hex.DecodeString(released)
	if err == nil {
		err = format.Decode(record, &got)
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		now, _ := format.Encode(&want)
		t.Errorf("%s reads as %+v (%v), want %+v, which is now written as %x", format.Magic, got, err, want, now)
	} else if now, err := format.Encode(&want); err != nil {
		t.Errorf("%s cannot be written: %v", format.Magic, err)
	} else if err := format.Decode(Newer(now), &got); !errors.Is(err, ref.ErrNewerFormat) {
		t.Errorf("a newer %s gives %v", format.Magic, err)
	}
}
