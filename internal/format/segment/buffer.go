package segment

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

// Stamp is the place of a record among all that a Buffer has ever held.
// Later records have higher stamps.
type Stamp uint64

// FirstStamp is above the zero Stamp, which is therefore older than any record.
const FirstStamp Stamp = 1

// Op is what a record does to its key.
type Op uint8

const (
	// Put sets a key.
	Put Op = 0
	// Delete removes a key. Its record has no value.
	Delete Op = flagDelete
	// Create sets a key that did not exist before the segment.
	Create Op = flagCreate
	// dropped marks a withdrawn record in a buffer.
	dropped Op = 0xFF
)

// A record in a buffer is laid out for overwriting, not for size:
//
//	op (1) | key size (3) | value size (4) | key | value
const draftHeaderSize = 8

// Draft is the records of a segment that has not been encoded yet.
type Draft struct {
	pools   offheap.Pools
	data    []byte
	records int
	// deletes is at least the number of live records that are deletes.
	deletes int
}

// Size returns the bytes in use, dropped records included.
func (d *Draft) Size() int { return len(d.data) }

// Records returns the number of live records.
func (d *Draft) Records() int { return d.records }

// Free gives up the memory.
func (d *Draft) Free() {
	d.pools.Random.Free(d.data)
	*d = Draft{pools: d.pools}
}

// Buffer is the open segment. The zero value is empty, and on the Go heap. One goroutine uses it.
type Buffer struct {
	Draft
	sealed   Stamp // bytes in earlier drafts
	lastSize int
	rewrites int
	drops    int
	// Small overwrites wait here, while their memory is fetched.
	delayed  [32]overwrite
	nDelayed int
}

type overwrite struct {
	at, size uint32
	value    [120]byte
}

// NewBuffer returns an empty buffer whose records, and the segments made of them, lie in pools.
func NewBuffer(pools offheap.Pools) Buffer { return Buffer{Draft: Draft{pools: pools}} }

// Start returns a stamp above those of all sealed records, and above no other.
func (b *Buffer) Start() Stamp { return FirstStamp + b.sealed }

// Holds reports whether the record is still open to change.
func (b *Buffer) Holds(stamp Stamp) bool { return stamp >= b.Start() }

// Rewrites returns how many records were overwritten or dropped since the last seal.
func (b *Buffer) Rewrites() int { return b.rewrites }

// Waste estimates the size of the dropped records.
func (b *Buffer) Waste() int { return b.Size() / max(1, b.records+b.drops) * b.drops }

// Append adds a record, for a key that has no live one here but perhaps a delete,
// which it then supersedes. So the caller need not remember what it has deleted.
func (b *Buffer) Append(op Op, key, value []byte) Stamp {
	at := len(b.data)
	end := at + draftHeaderSize + len(key) + len(value)
	if end > cap(b.data) {
		grown := b.pools.Random.Alloc(max(end, 2*at, b.lastSize, 256))
		copy(grown, b.data)
		b.pools.Random.Free(b.data)
		b.data = grown
	}
	b.data = b.data[:end]
	fetchAhead(b.data[at:cap(b.data)], end-at)
	header := uint64(len(value))<<32 | uint64(len(key))<<8 | uint64(op)
	record := b.data[at:]
	binary.LittleEndian.PutUint64(record, header)
	copy(record[draftHeaderSize:], key)
	copy(record[draftHeaderSize+len(key):], value)
	b.records++
	b.deletes += int(op & Delete)
	return b.Start() + Stamp(at)
}

// Value returns the value of a record that was just appended, lent until the next Append.
func (b *Buffer) Value(stamp Stamp, keySize, valueSize int) []byte {
	return b.data[b.valueAt(stamp, keySize):][:valueSize]
}

func (b *Buffer) valueAt(stamp Stamp, keySize int) int {
	return int(stamp-b.Start()) + draftHeaderSize + keySize
}

// Overwrite replaces the value of a held put with one of the same size.
func (b *Buffer) Overwrite(stamp Stamp, keySize int, value []byte) {
	b.rewrite(b.valueAt(stamp, keySize), value)
}

func (b *Buffer) rewrite(at int, data []byte) {
	b.rewrites++
	next := &b.delayed[b.nDelayed]
	if len(data) == 0 || len(data) > len(next.value) {
		copy(b.data[at:], data)
		return
	}
	prefetch.Bytes(b.data[at:][:len(data)])
	next.at, next.size = uint32(at), uint32(copy(next.value[:], data))
	if b.nDelayed++; b.nDelayed == len(b.delayed) {
		b.catchUp()
	}
}

func (b *Buffer) catchUp() {
	for i := range b.nDelayed {
		o := &b.delayed[i]
		copy(b.data[o.at:], o.value[:o.size])
	}
	b.nDelayed = 0
}

// Drop withdraws a held record.
func (b *Buffer) Drop(stamp Stamp) {
	b.rewrite(int(stamp-b.Start()), []byte{byte(dropped)})
	b.records--
	b.drops++
}

// Seal hands over the records, in constant time, and starts afresh.
func (b *Buffer) Seal() Draft {
	b.catchUp()
	draft := b.Draft
	*b = Buffer{Draft: Draft{pools: b.pools}, sealed: b.sealed + Stamp(draft.Size()), lastSize: draft.Size()}
	return draft
}
