// Package wire frames the small records that Cairn stores or sends: heads,
// manifests and messages.
//
//	magic (8 bytes) | version (2, big-endian) | CBOR body | XXH3-64 of all before it (8, big-endian)
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
)

const (
	magicSize    = 8
	headerSize   = magicSize + 2
	checksumSize = 8

	// MaxSize limits one record.
	MaxSize = 256 << 20
)

// The options are constant and valid, so these cannot fail.
var (
	encoder, _ = cbor.EncOptions{Sort: cbor.SortCoreDeterministic, Time: cbor.TimeRFC3339Nano}.UserBufferEncMode()
	decoder, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32, UTF8: cbor.UTF8DecodeInvalid}.DecMode()
)

// Format is one kind of record, whose body is a T.
type Format[T any] struct {
	// Magic is eight bytes long.
	Magic   string
	Version uint16
	// Unlimited lifts MaxSize, for a record that is read by a reference with its size.
	Unlimited bool
}

// bodies has buffers to encode into, so that a large record is allocated once, at its size.
var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Encode frames value.
func (f Format[T]) Encode(value *T) ([]byte, error) { return f.Append(nil, value) }

// Append frames value at the end of dst.
func (f Format[T]) Append(dst []byte, value *T) ([]byte, error) {
	err := f.Lend(value, func(record []byte) error {
		dst = append(dst, record...)
		return nil
	})
	return dst, err
}

// Lend frames value, and lends the record for the length of a call.
func (f Format[T]) Lend(value *T, use func(record []byte) error) error {
	body := bodies.Get().(*bytes.Buffer)
	defer bodies.Put(body)
	body.Reset()
	body.Write(binary.BigEndian.AppendUint16(append(body.AvailableBuffer(), f.Magic...), f.Version))
	if err := encoder.MarshalToBuffer(value, body); err != nil {
		return err
	}
	if size := body.Len() + checksumSize; size > MaxSize && !f.Unlimited {
		return fmt.Errorf("a %s record of %d bytes is over the limit of %d", f.Magic, size, MaxSize)
	}
	body.Write(binary.BigEndian.AppendUint64(body.AvailableBuffer(), xxh3.Hash(body.Bytes())))
	return use(body.Bytes())
}

// Decode checks the frame and replaces value, which does not alias record.
func (f Format[T]) Decode(record []byte, value *T) error {
	if len(record) < headerSize+checksumSize || string(record[:magicSize]) != f.Magic {
		return fmt.Errorf("not a %s record", f.Magic)
	}
	end := len(record) - checksumSize
	if xxh3.Hash(record[:end]) != binary.BigEndian.Uint64(record[end:]) {
		return errors.New("checksum mismatch")
	}
	// The frame never changes, so a flipped version bit is not taken for a newer format.
	if version := binary.BigEndian.Uint16(record[magicSize:]); version > f.Version {
		return fmt.Errorf("%s version %d (this release reads up to %d): %w", f.Magic, version, f.Version, ref.ErrNewerFormat)
	}
	*value = *new(T) // omitted fields must not keep what a reused value had
	return decoder.Unmarshal(record[headerSize:end], value)
}
