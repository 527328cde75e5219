package tagged

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// raw is memory whose bounds its user checks. The compiler's checks would double the work of Flat's loops.
type raw struct{ start unsafe.Pointer }

func (r raw) byte(at int) *byte   { return (*byte)(unsafe.Add(r.start, at)) }
func (r raw) four(at int) []byte  { return (*[4]byte)(unsafe.Add(r.start, at))[:] }
func (r raw) eight(at int) []byte { return (*[8]byte)(unsafe.Add(r.start, at))[:] }

// copyPlain copies a string of eight bytes or more, and reports whether it needs no escape.
// It leaves the others to copyShortPlain, so that the compiler inlines both.
func copyPlain(to, from raw, size int) bool {
	for i := 0; ; i = min(i+8, size-8) {
		word := *(*[8]byte)(unsafe.Add(from.start, i))
		*(*[8]byte)(unsafe.Add(to.start, i)) = word
		if found := special(binary.LittleEndian.Uint64(word[:])); found != 0 || i == size-8 {
			return found == 0
		}
	}
}

func copyShortPlain(to raw, s string) bool {
	for i := range len(s) {
		if *to.byte(i) = s[i]; s[i] <= escape {
			return false
		}
	}
	return true
}

// plainEnd returns where the first End or escape from at on is, or else the length.
func (r raw) plainEnd(at, length int) int {
	for ; at+8 <= length; at += 8 {
		if found := special(binary.LittleEndian.Uint64(r.eight(at))); found != 0 {
			return at + bits.TrailingZeros64(found)>>3
		}
	}
	for at < length && *r.byte(at) > escape {
		at++
	}
	return at
}

// plainLength returns the number of bytes before the first End or escape.
func plainLength(data []byte) int {
	return raw{unsafe.Pointer(unsafe.SliceData(data))}.plainEnd(0, len(data))
}

// special is zero unless a byte of the word is End or escape. Its lowest set bit is in the first such.
func special(word uint64) uint64 { return (word - 0x0202020202020202) &^ word & 0x8080808080808080 }
