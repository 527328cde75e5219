package lsm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Pebble copies a value several times to write, compact, ingest or check it, and all outside the budget. So
// it never sees a large one. That lies in pieces at the end of its key group, and its key has a stub:
//
//	stub   magic (9) | version (2) | serial (8) | size (4)
//	key    group (2) | piecesState (4) | serial (8) | number (4)
//	label  pieces (4) | size (4) | the stub's key
//
// Number 0 has the label, and the pieces follow.
const (
	// stubMagic begins with no header that a state's value may have.
	stubMagic   = "\xFFCAIRNBIG"
	stubVersion = 1
	stubSize    = len(stubMagic) + 2 + 8 + 4

	piecesState  = statebackend.StateID(3 << 30) // of a shape that no state has
	pieceKeySize = bytekey.HeaderSize + 8 + 4
	labelSize    = 4 + 4
)

// largeValue says where the pieces of one value are.
type largeValue struct {
	group  int
	serial uint64
	size   int
}

func (v largeValue) key(number int) []byte {
	key := statebackend.AppendHeader(make([]byte, 0, pieceKeySize), v.group, piecesState)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(key, v.serial), uint32(number))
}

// end returns a key above those of its pieces, and not above those of any later value.
func (v largeValue) end() []byte { return largeValue{group: v.group, serial: v.serial + 1}.key(0) }

func (v largeValue) stub() []byte {
	stub := binary.BigEndian.AppendUint16([]byte(stubMagic), stubVersion)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(stub, v.serial), uint32(v.size))
}

func isStub(value []byte) bool {
	return len(value) == stubSize && bytes.HasPrefix(value, []byte(stubMagic))
}

// The pieces of a group begin at its number and the byte that has their shape.
func piecesOf(group int) []byte { return statebackend.AppendHeader(nil, group, piecesState)[:3] }
func isPiece(key []byte) bool   { return len(key) > 2 && key[2] >= byte(piecesState>>24) }

func parseStub(key, stub []byte) (largeValue, error) {
	fields := stub[len(stubMagic):]
	if version := binary.BigEndian.Uint16(fields); version > stubVersion {
		return largeValue{}, fmt.Errorf("a large value has version %d: %w", version, ref.ErrNewerFormat)
	}
	size := binary.BigEndian.Uint32(fields[10:])
	if size > statebackend.MaxValueSize {
		return largeValue{}, brokenValue(key)
	}
	return largeValue{group: bytekey.GroupOf(key), serial: binary.BigEndian.Uint64(fields[2:]), size: int(size)}, nil
}

func brokenValue(key []byte) error {
	return damage(fmt.Sprintf("the large value at key %.40x", key), errors.New("its pieces do not add up"))
}

// join reads the value whose stub an iterator is at, as of the iterator's time. It may reuse buffer.
func join(at *pebble.Iterator, stub, buffer []byte) (value []byte, err error) {
	large, err := parseStub(at.Key(), stub)
	if err != nil {
		return nil, err
	}
	it, err := at.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{LowerBound: large.key(1), UpperBound: large.end()}})
	if err != nil {
		return nil, err
	}
	defer it.Close() // It repeats the error of its last call.
	if value = buffer[:0]; cap(value) < large.size {
		value = make([]byte, 0, large.size)
	}
	err = visitStored(it, false, func(_, piece []byte) bool {
		value = append(value, piece...)
		return len(value) <= large.size
	})
	if err == nil && len(value) != large.size {
		err = brokenValue(at.Key())
	}
	return value, err
}

// visitJoined is visitStored with large values in place of their stubs and pieces.
func visitJoined(it *pebble.Iterator, reverse bool, visit statebackend.Visitor) error {
	first, next := directionOf(reverse)
	var joined []byte
	for ok := first(it); ok; {
		key := it.Key()
		if isPiece(key) {
			if group := bytekey.GroupOf(key); reverse {
				ok = it.SeekLT(piecesOf(group))
			} else {
				ok = it.SeekGE(spanOf(ref.Range{End: group + 1}).End)
			}
			continue
		}
		value, err := it.ValueAndErr()
		if isStub(value) {
			joined, err = join(it, value, joined)
			value = joined
		}
		if err != nil || !visit(key, value) {
			return err
		}
		ok = next(it)
	}
	return it.Error()
}
