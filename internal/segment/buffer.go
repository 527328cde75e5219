package segment

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Stamp is the place of a record among all that a Buffer has ever held.
// Later records have higher stamps.
type Stamp uint64

// FirstStamp is above the zero Stamp, which is therefore older than any record.
const FirstStamp Stamp = 1

// A record in a buffer is laid out for overwriting, not for size:
//
//	state (1) | key size (3) | value size (4) | key | value
const (
	draftHeaderSize = 8

	draftPut     = 0
	draftDelete  = 1
	draftDropped = 2
)

// Draft is the records of a segment that has not been encoded yet.
type Draft struct {
	data    []byte
	records int
}

// Size returns the bytes in use, dropped records included.
func (d *Draft) Size() int { return len(d.data) }

// Records returns the number of live records.
func (d *Draft) Records() int { return d.records }

// Free gives up the memory.
func (d *Draft) Free() {
	offheap.Free(d.data)
	*d = Draft{}
}

// Buffer is the open segment. The zero value is empty; one goroutine uses it.
type Buffer struct {
	Draft
	sealed   Stamp // bytes in earlier drafts
	lastSize int
	rewrites int
}

// Start returns a stamp above those of all sealed records, and above no other.
func (b *Buffer) Start() Stamp { return FirstStamp + b.sealed }

// Holds reports whether the record is still open to change.
func (b *Buffer) Holds(stamp Stamp) bool { return stamp >= b.Start() }

// Rewrites returns how many records were overwritten or dropped since the last seal.
func (b *Buffer) Rewrites() int { return b.rewrites }

// Append adds a record, for a key that has no live one here.
func (b *Buffer) Append(key, value []byte, deleted bool) Stamp {
	at := len(b.data)
	end := at + draftHeaderSize + len(key) + len(value)
	if end > cap(b.data) {
		grown := offheap.Alloc(max(end, 2*at, b.lastSize, 256))
		copy(grown, b.data)
		offheap.Free(b.data)
		b.data = grown
	}
	b.data = b.data[:end]
	header := uint64(len(value))<<32 | uint64(len(key))<<8
	if deleted {
		header |= draftDelete
	}
	record := b.data[at:]
	binary.LittleEndian.PutUint64(record, header)
	copy(record[draftHeaderSize:], key)
	copy(record[draftHeaderSize+len(key):], value)
	b.records++
	return b.Start() + Stamp(at)
}

// Value returns the value of a held record, lent until the next Append. The
// caller gives the sizes so that the record need not be fetched from memory.
func (b *Buffer) Value(stamp Stamp, keySize, valueSize int) []byte {
	return b.data[int(stamp-b.Start())+draftHeaderSize+keySize:][:valueSize]
}

// Overwrite replaces the value of a held put with one of the same size.
func (b *Buffer) Overwrite(stamp Stamp, keySize int, value []byte) {
	copy(b.Value(stamp, keySize, len(value)), value)
	b.rewrites++
}

// Drop withdraws a held record.
func (b *Buffer) Drop(stamp Stamp) {
	b.data[stamp-b.Start()] = draftDropped
	b.records--
	b.rewrites++
}

// Seal hands over the records, in constant time, and starts afresh.
func (b *Buffer) Seal() Draft {
	draft := b.Draft
	*b = Buffer{sealed: b.sealed + Stamp(draft.Size()), lastSize: draft.Size()}
	return draft
}

// each visits the live records.
func (d *Draft) each(visit func(key, value []byte, deleted bool)) {
	for data := d.data; len(data) > 0; {
		header := binary.LittleEndian.Uint64(data)
		keyEnd := draftHeaderSize + int(uint32(header)>>8)
		end := keyEnd + int(header>>32)
		if byte(header) != draftDropped {
			visit(data[draftHeaderSize:keyEnd], data[keyEnd:end], byte(header) != draftPut)
		}
		data = data[end:]
	}
}

// Encode returns the segment, which the caller passes to offheap.Free, and its
// blocks, which alias it. Every key must lie in groups.
func (d *Draft) Encode(groups ref.Range) ([]byte, []Block) {
	type cursor struct {
		fields
		at uint32 // first the size of the group's block, then where its next record goes
	}
	cursors := make([]cursor, groups.Len())
	extents, total := 0, 0
	d.each(func(key, value []byte, deleted bool) {
		c := &cursors[statebackend.GroupOf(key)-groups.Start]
		if c.at == 0 {
			extents++
		}
		_, size := c.advance(key, value, deleted)
		c.at += uint32(size)
		total += size
	})

	at := indexSize(extents)
	segment, blocks := offheap.Alloc(at+total), make([]Block, 0, extents)
	for i, c := range cursors {
		if size := int(c.at); size > 0 {
			blocks = append(blocks, Block{Group: groups.Start + i, Data: segment[at : at+size]})
			cursors[i] = cursor{at: uint32(at)}
			at += size
		}
	}
	d.each(func(key, value []byte, deleted bool) {
		c := &cursors[statebackend.GroupOf(key)-groups.Start]
		c.at += uint32(c.put(segment[c.at:], key, value, deleted))
	})
	putIndex(segment, blocks)
	return segment, blocks
}
