package segment

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/internal/sys/prefetch"
	"github.com/cairn-state/cairn/ref"
)

// blockCursor follows one key group's block through a pass over a draft.
type blockCursor struct {
	fields
	// at is the size of the block so far, or where its next record goes.
	at uint32
}

// Encode returns the segment, which the caller frees to the Sequential pool, and its
// blocks, which alias it. Every key must lie in groups.
//
// A checkpoint waits for it, so both passes have a short cut for the usual record:
// one with the same fields as the one before it in its block.
func (d *Draft) Encode(groups ref.Range) ([]byte, []Block) {
	d.dropSupersededDeletes()
	cursors := make([]blockCursor, groups.Len())
	d.measureBlocks(cursors, groups.Start)
	extents, total := 0, 0
	for _, c := range cursors {
		if c.at > 0 {
			extents, total = extents+1, total+int(c.at)
		}
	}

	at := indexSize(extents)
	segment, blocks := d.pools.Sequential.Alloc(at+total), make([]Block, 0, extents)
	offheap.Populate(segment)
	for i, c := range cursors {
		if size := int(c.at); size > 0 {
			blocks = append(blocks, Block{Group: groups.Start + i, Data: segment[at : at+size]})
			cursors[i] = blockCursor{at: uint32(at)}
			at += size
		}
	}
	d.fillBlocks(segment, cursors, groups.Start)
	putIndex(segment, blocks)
	return segment, blocks
}

// dropSupersededDeletes leaves one record for each key.
func (d *Draft) dropSupersededDeletes() {
	if d.deletes == 0 {
		return
	}
	// An open-addressed set of the deletes so far: half a hash, above the record's offset plus one.
	const slotSize = 8
	slots := d.pools.Random.Alloc(slotSize << bits.Len(uint(d.deletes+d.deletes/2)))
	defer d.pools.Random.Free(slots)
	clear(slots)
	for at, next := 0, 0; at < len(d.data); at = next {
		op, keySize, body := nextRecord(d.data[at:])
		if next = at + draftHeaderSize + len(body); op == dropped {
			continue
		}
		hash := xxh3.Hash(body[:keySize])
		for i := int(hash) * slotSize; ; i += slotSize {
			place := slots[i&(len(slots)-1):]
			slot := binary.LittleEndian.Uint64(place)
			if slot != 0 {
				if slot>>32 != hash>>32 {
					continue
				}
				earlier := d.data[uint32(slot)-1:]
				if _, _, key := nextRecord(earlier); !bytes.Equal(key, body[:keySize]) {
					continue
				}
				earlier[0], d.data[at] = byte(dropped), byte(op&^Create) // the key did exist before
			}
			if op == Delete {
				binary.LittleEndian.PutUint64(place, hash>>32<<32|uint64(at+1))
			}
			break
		}
	}
}

func (d *Draft) measureBlocks(cursors []blockCursor, firstGroup int) {
	for rest := d.data; len(rest) > 0; {
		op, keySize, body := nextRecord(rest)
		if rest = rest[draftHeaderSize+len(body):]; op == dropped {
			continue
		}
		c := &cursors[bytekey.GroupOf(body)-firstGroup]
		size := 1 + len(body) - bytekey.HeaderSize
		if !c.repeats(op, keySize, body) {
			_, size = c.advance(op, body[:keySize], body[keySize:])
		}
		c.at += uint32(size)
	}
}

func (d *Draft) fillBlocks(segment []byte, cursors []blockCursor, firstGroup int) {
	for rest := d.data; len(rest) > 0; {
		op, keySize, body := nextRecord(rest)
		if rest = rest[draftHeaderSize+len(body):]; op == dropped {
			continue
		}
		c := &cursors[bytekey.GroupOf(body)-firstGroup]
		if dst := segment[c.at:]; c.repeats(op, keySize, body) {
			dst[0] = byte(op)
			c.at += uint32(1 + copy(dst[1:], body[bytekey.HeaderSize:]))
		} else {
			c.at += uint32(c.put(dst, op, body[:keySize], body[keySize:]))
		}
	}
}

// nextRecord reads the record at the start of a draft's data. Its body is its key and then its value.
func nextRecord(data []byte) (op Op, keySize int, body []byte) {
	header := binary.LittleEndian.Uint64(data)
	keySize = int(uint32(header) >> 8)
	body = data[draftHeaderSize:][:keySize+int(header>>32)]
	fetchAhead(data, draftHeaderSize+len(body))
	return Op(header), keySize, body
}

// fetchAhead asks for as much memory as a record at the start of data takes, some way past that.
func fetchAhead(data []byte, size int) {
	const distance = 32 * prefetch.Line
	if len(data) > distance {
		prefetch.Bytes(data[distance:min(len(data), distance+min(size, distance))])
	}
}

// repeats reports whether a record inherits all its fields.
func (f *fields) repeats(op Op, keySize int, body []byte) bool {
	return uint32(bytekey.StateOf(body)) == f.state && uint32(keySize-bytekey.HeaderSize) == f.keySize &&
		(op == Delete || uint32(len(body)-keySize) == f.valueSize)
}
