package memory

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// A snapshot file is, with big-endian numbers:
//
//	magic (8 bytes) | version (2) | entry... | 8 zero bytes | XXH3-64 of all before it (8)
//	entry: key size (4) | value size (4) | key | value
const (
	fileMagic   = "CAIRNMEM"
	fileVersion = 1
)

func beginFile() []byte {
	return binary.BigEndian.AppendUint16([]byte(fileMagic), fileVersion)
}

func appendEntry(file, key, value []byte) []byte {
	file = binary.BigEndian.AppendUint32(file, uint32(len(key)))
	file = binary.BigEndian.AppendUint32(file, uint32(len(value)))
	return append(append(file, key...), value...)
}

func endFile(file []byte) []byte {
	file = appendEntry(file, nil, nil)
	return binary.BigEndian.AppendUint64(file, xxh3.Hash(file))
}

// decodeFile lends each entry to visit as it is read, so the entries are sound
// only if it returns nil. Errors of source and of visit are returned as they are.
func decodeFile(source io.Reader, object string, visit func(key, value []byte) error) error {
	d := &decoder{source: bufio.NewReader(source), object: object, hash: xxh3.New()}
	if err := d.header(); err != nil {
		return err
	}
	for {
		sizes, err := d.read(8)
		if err != nil {
			return err
		}
		keySize, valueSize := binary.BigEndian.Uint32(sizes), binary.BigEndian.Uint32(sizes[4:])
		if keySize == 0 && valueSize == 0 {
			return d.trailer()
		}
		if keySize < bytekey.HeaderSize || keySize > statebackend.MaxKeySize || valueSize > statebackend.MaxValueSize {
			return d.damage("impossible sizes of key and value: %d and %d", keySize, valueSize)
		}
		both, err := d.read(int(keySize + valueSize))
		if err != nil {
			return err
		}
		if err := visit(both[:keySize], both[keySize:]); err != nil {
			return err
		}
	}
}

type decoder struct {
	source *bufio.Reader
	object string
	hash   *xxh3.Hasher
	buffer bytes.Buffer
}

// read lends the next size bytes. Its buffer grows as they arrive, so a forged
// size allocates nothing.
func (d *decoder) read(size int) ([]byte, error) {
	d.buffer.Reset()
	if _, err := io.CopyN(&d.buffer, d.source, int64(size)); err == io.EOF { //nolint:errorlint // A wrapped EOF is the source's own failure.
		return nil, d.damage("it ends early")
	} else if err != nil {
		return nil, err
	}
	_, err := d.hash.Write(d.buffer.Bytes())
	return d.buffer.Bytes(), err
}

func (d *decoder) header() error {
	header, err := d.read(len(fileMagic) + 2)
	if err != nil {
		return err
	}
	if string(header[:len(fileMagic)]) != fileMagic {
		return d.damage("it is not a snapshot of the memory backend")
	}
	if version := binary.BigEndian.Uint16(header[len(fileMagic):]); version > fileVersion {
		// The source checks its checksum at the end, which tells a flipped bit from a new version.
		if _, err := io.Copy(io.Discard, d.source); err != nil {
			return err
		}
		return fmt.Errorf("%s has version %d (this release reads up to %d): %w", d.object, version, fileVersion, ref.ErrNewerFormat)
	}
	return nil
}

func (d *decoder) trailer() error {
	want := d.hash.Sum64()
	checksum, err := d.read(8)
	if err != nil {
		return err
	}
	if binary.BigEndian.Uint64(checksum) != want {
		return d.damage("checksum mismatch")
	}
	surplus, err := io.Copy(io.Discard, io.LimitReader(d.source, 1))
	if surplus > 0 {
		return d.damage("there are bytes after its end")
	}
	return err
}

func (d *decoder) damage(format string, args ...any) error {
	return &ref.DamageError{Object: d.object, Err: fmt.Errorf(format, args...)}
}
