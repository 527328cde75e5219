package table

import (
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/format/segment"
)

// entry views the arena from the start of one entry:
//
//	word (8) | value size (4) | entry size (4) | key size (3) | tags (1) | key | value | spare room
//
// For a point, the word is its stamp. A short row's value is a page, and its word
// the offset of the page's last member. A long row has no value; its word is its number.
type entry []byte

const (
	entryHeaderSize = 20
	tagsAt          = 19
)

type kind uint8

const (
	point kind = iota
	shortRow
	longRow
	// dead marks space that the index no longer refers to.
	dead
)

// The tags are, from the lowest bit: flags (2), kind (2), heat (2), complete, enrolled.
const (
	flagsMask = 0b11
	kindShift = 2
	kindMask  = 0b11 << kindShift
	heatUnit  = 1 << 4
	heatMask  = 0b11 * heatUnit
	// tagComplete marks a short row that holds all its members.
	tagComplete = 1 << 6
	tagEnrolled = 1 << 7
)

func entrySize(keySize, room int) int {
	return (entryHeaderSize + keySize + room + alignment - 1) &^ (alignment - 1)
}

func (e entry) word() uint64        { return binary.LittleEndian.Uint64(e) }
func (e entry) setWord(word uint64) { binary.LittleEndian.PutUint64(e, word) }

func (e entry) stamp() segment.Stamp         { return segment.Stamp(e.word()) }
func (e entry) setStamp(stamp segment.Stamp) { e.setWord(uint64(stamp)) }

func (e entry) valueSize() int        { return int(binary.LittleEndian.Uint32(e[8:])) }
func (e entry) setValueSize(size int) { binary.LittleEndian.PutUint32(e[8:], uint32(size)) }

func (e entry) size() int        { return int(binary.LittleEndian.Uint32(e[12:])) }
func (e entry) setSize(size int) { binary.LittleEndian.PutUint32(e[12:], uint32(size)) }

func (e entry) keyEnd() int {
	return entryHeaderSize + int(binary.LittleEndian.Uint32(e[16:])&(1<<24-1))
}
func (e entry) key() []byte { return e[entryHeaderSize:e.keyEnd()] }

// setKey also clears the tags.
func (e entry) setKey(key []byte) {
	binary.LittleEndian.PutUint32(e[16:], uint32(len(key)))
	copy(e[entryHeaderSize:], key)
}

func (e entry) value() []byte {
	start := e.keyEnd()
	end := start + e.valueSize()
	return e[start:end:end]
}

// room returns the size of the largest value that fits.
func (e entry) room() int { return e.size() - e.keyEnd() }

func (e entry) flags() flags     { return flags(e[tagsAt] & flagsMask) }
func (e entry) setFlags(f flags) { e[tagsAt] = e[tagsAt]&^flagsMask | byte(f) }

func (e entry) kind() kind     { return kind(e[tagsAt] & kindMask >> kindShift) }
func (e entry) setKind(k kind) { e[tagsAt] = e[tagsAt]&^kindMask | byte(k)<<kindShift }

func (e entry) has(tag byte) bool { return e[tagsAt]&tag != 0 }
func (e entry) tag(tag byte)      { e[tagsAt] |= tag }
func (e entry) untag(tag byte)    { e[tagsAt] &^= tag }

// warm counts a read, up to three.
func (e entry) warm() {
	if e[tagsAt]&heatMask != heatMask {
		e[tagsAt] += heatUnit
	}
}

// cool forgets one read, and reports whether there was one.
func (e entry) cool() bool {
	if !e.has(heatMask) {
		return false
	}
	e[tagsAt] -= heatUnit
	return true
}
