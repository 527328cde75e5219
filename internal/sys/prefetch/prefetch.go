// Package prefetch starts bringing memory into the processor's cache, and does not wait for it.
// Go has no such operation of its own, and a plain load would hold up all that follows.
package prefetch

import "unsafe"

// Line is the size of a cache line.
const Line = 64

// Bytes asks for the lines of data. On processors other than amd64 and arm64 it does nothing.
func Bytes(data []byte) {
	if len(data) > 0 {
		lines(&data[0], len(data))
	}
}

// Value asks for the lines of what p points to.
func Value[T any](p *T) { lines((*byte)(unsafe.Pointer(p)), int(unsafe.Sizeof(*p))) }
