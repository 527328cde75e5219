package tagged

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// These functions read the usual forms without a Reader. Each returns the size
// of the value that data begins with, or 0 if it is of another form.

// CutInteger reads an integer of either sign. A negative one is in two's complement.
func CutInteger(data []byte) (n uint64, negative bool, size int) {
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

// FitsInt reports whether a result of CutInteger is a signed integer of so many bits.
func FitsInt(n uint64, negative bool, bits int) bool {
	high := int64(n) >> (bits - 1)
	return negative && high == -1 || !negative && high == 0
}

// FitsUint reports whether a result of CutInteger is an unsigned integer of so many bits.
func FitsUint(n uint64, negative bool, bits int) bool { return !negative && n>>bits == 0 }

// CutFloat32 reads a float32 that was stored as one.
func CutFloat32(data []byte) (f float32, size int) {
	if len(data) < 5 || data[0] != Float32 {
		return 0, 0
	}
	return math.Float32frombits(UnorderFloat(binary.BigEndian.Uint32(data[1:]))), 5
}

// CutFloat64 reads a float64 that was stored as one.
func CutFloat64(data []byte) (f float64, size int) {
	if len(data) < 9 || data[0] != Float64 {
		return 0, 0
	}
	return math.Float64frombits(UnorderFloat(binary.BigEndian.Uint64(data[1:]))), 9
}

// CutPlainString measures a string without escapes, which is then data[1:size-1].
func CutPlainString(data []byte) (size int) {
	if len(data) == 0 || data[0] != String {
		return 0
	}
	if end := 1 + plainLength(data[1:]); end < len(data) && data[end] == End {
		return end + 1
	}
	return 0
}

// plainLength returns the number of bytes before the first End or escape, looking at eight at a time.
func plainLength(data []byte) (n int) {
	const lows, highs = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(data); n += 8 {
		word := binary.LittleEndian.Uint64(data[n:])
		if found := (word - 2*lows) &^ word & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(data) && data[n] > escape {
		n++
	}
	return n
}
