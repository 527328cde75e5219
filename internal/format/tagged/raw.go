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

// LoadUint returns the unsigned integer of so many bytes at p.
func LoadUint(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	}
	return uint64(*(*uint8)(p))
}

// LoadInt returns the signed integer of so many bytes at p.
func LoadInt(p unsafe.Pointer, size uintptr) int64 {
	unused := (64 - 8*size) & 63
	return int64(LoadUint(p, size)<<unused) >> unused
}

// Store sets the integer of so many bytes at p.
func Store(p unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 8:
		*(*uint64)(p) = n
	case 4:
		*(*uint32)(p) = uint32(n)
	case 2:
		*(*uint16)(p) = uint16(n)
	default:
		*(*uint8)(p) = uint8(n)
	}
}
