package table

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/format/segment"
)

// word is a stamp, above eight bits of flags.
type word uint64

const (
	// absent marks a cell whose key does not exist.
	absent word = 1 << iota
	// fresh marks a cell whose key the delegate lacks, until the cell is frozen. Deleting it leaves no trace.
	fresh
	// created marks a fresh cell whose key no sealed segment leaves present, while its record is in the open one.
	created
	// unknown marks the cell of a key that is not in the table. It is never stored.
	unknown
	// paged marks an entry that is a page. Its stamp is at least that of any of its members.
	paged
	// grave marks an entry that only tells a batch of a deleted member. Nothing refers to it.
	grave

	flagBits = 8
)

func wordOf(stamp segment.Stamp, flags word) word { return word(stamp)<<flagBits | flags }

func (w word) stamp() segment.Stamp { return segment.Stamp(w >> flagBits) }
func (w word) is(flag word) bool    { return w&flag != 0 }
func (w word) present() bool        { return !w.is(absent | unknown) }

// cell is what the table knows about one key.
type cell struct {
	value []byte
	word
}

// missing returns the cell of a key that is not stored, where that may prove its absence.
func missing(proven bool) cell {
	if proven {
		return cell{word: absent}
	}
	return cell{word: unknown}
}

// entry views the arena from the start of one entry:
//
//	word (8) | length (4) | entry size (4) | key size (3) | tags (1) | key | value or page
//
// The length is that of the value, or the number of members in the page.
// While an entry is frozen only its tags change, which a batch does not read.
type entry []byte

const (
	entryHeaderSize = 20
	tagsAt          = 19
)

// The tags. The two lowest bits count reads.
const (
	maxHeat = 0b11
	dead    = 1 << 2
	// complete marks a page that has every member in its range.
	complete = 1 << 3
	// pinned marks a page whose completeness is all that hides some deleted members
	// of the delegate. It stays whole until it is clean.
	pinned = 1 << 4
	// absences marks a page that may have absent members.
	absences = 1 << 5
	// mixed marks a page whose members may not all become clean at once.
	mixed = 1 << 6
)

func entrySize(keySize, room int) int {
	return (entryHeaderSize + keySize + room + alignment - 1) &^ (alignment - 1)
}

func (e entry) word() word     { return word(binary.LittleEndian.Uint64(e)) }
func (e entry) setWord(w word) { binary.LittleEndian.PutUint64(e, uint64(w)) }

func (e entry) length() int     { return int(binary.LittleEndian.Uint32(e[8:])) }
func (e entry) setLength(n int) { binary.LittleEndian.PutUint32(e[8:], uint32(n)) }

func (e entry) size() int { return int(binary.LittleEndian.Uint32(e[12:])) }

// init starts an entry with no word, length or tags.
func (e entry) init(key []byte, size int) {
	e.setWord(0)
	binary.LittleEndian.PutUint64(e[8:], uint64(size)<<32)
	binary.LittleEndian.PutUint32(e[16:], uint32(len(key)))
	copy(e[entryHeaderSize:], key)
}

func (e entry) keyEnd() int {
	return entryHeaderSize + int(e[18])<<16 + int(binary.LittleEndian.Uint16(e[16:]))
}

func (e entry) key() []byte { return e[entryHeaderSize:e.keyEnd()] }

func (e entry) value() []byte {
	start := e.keyEnd()
	end := start + e.length()
	return e[start:end:end]
}

// suits reports whether an entry of the given size fits here, without much waste.
func (e entry) suits(size int) bool { return size <= e.size() && e.size() <= 3*size+256 }

// weight is what a dirty entry keeps from eviction, apart from a page's dirty members.
func (e entry) weight() int {
	if e.word().is(paged) && !e.has(pinned) {
		return e.keyEnd() + pageHeaderSize + slotCost
	}
	return e.size() + slotCost
}

func (e entry) has(tag byte) bool { return e[tagsAt]&tag != 0 }
func (e entry) tag(tag byte)      { e[tagsAt] |= tag }

// warm counts a read.
func (e entry) warm() {
	if e[tagsAt]&maxHeat != maxHeat {
		e[tagsAt]++
	}
}

// cool forgets one read, and reports whether there was one.
func (e entry) cool() bool {
	if !e.has(maxHeat) {
		return false
	}
	e[tagsAt]--
	return true
}
