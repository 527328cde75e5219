package tagged

import (
	"encoding/binary"
	"math"
)

// Each cut function returns the size
// of the value that data begins with, or 0 if it is of another form.

// cutInteger reads an integer of either sign. A negative one is in two's complement.
func cutInteger(data []byte) (n uint64, negative bool, size int) {
	if len(data) == 0 || data[0] < minNegative {
		return 0, false, 0
	}
	switch marker := data[0]; {
	case marker >= minPositive:
		size = int(marker-minPositive) + 1
	case marker >= zero:
		return uint64(marker - zero), false, 1
	default:
		size, negative = int(zero-marker), true
		n = math.MaxUint64
	}
	switch {
	case len(data) > 8:
		n = n<<(8*size) | binary.BigEndian.Uint64(data[1:])>>(64-8*size)
	case len(data) > size:
		for _, b := range data[1 : 1+size] {
			n = n<<8 | uint64(b)
		}
	default:
		return 0, false, 0
	}
	return n, negative, 1 + size
}

// fitsInt reports whether a result of cutInteger is a signed integer of so many bits.
func fitsInt(n uint64, negative bool, bits int) bool {
	high := int64(n) >> (bits - 1)
	return negative && high == -1 || !negative && high == 0
}

// fitsUint reports whether a result of cutInteger is an unsigned integer of so many bits.
func fitsUint(n uint64, negative bool, bits int) bool { return !negative && n>>bits == 0 }

// cutFloat32 reads a float32 that was stored as one.
func cutFloat32(data []byte) (f float32, size int) {
	if len(data) < 5 || data[0] != Float32 {
		return 0, 0
	}
	return math.Float32frombits(UnorderFloat(binary.BigEndian.Uint32(data[1:]))), 5
}

// cutFloat64 reads a float64 that was stored as one.
func cutFloat64(data []byte) (f float64, size int) {
	if len(data) < 9 || data[0] != Float64 {
		return 0, 0
	}
	return math.Float64frombits(UnorderFloat(binary.BigEndian.Uint64(data[1:]))), 9
}
