package tagged

import "unsafe"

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
