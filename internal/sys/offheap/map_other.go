//go:build !linux

package offheap

const canMap = false

func mapPages(int, bool) []byte { return nil }

func unmapPages([]byte) {}

func dropPages([]byte) {}

// Populate has nothing to do for buffers on the Go heap.
func Populate([]byte) {}
