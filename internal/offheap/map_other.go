//go:build !linux

package offheap

const canMap = false

func mapPages(int, bool) []byte { return nil }

func dropPages([]byte) {}
