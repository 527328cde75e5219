//go:build !linux

package offheap

const canMap = false

func mapPages(int) []byte { return nil }

func dropPages([]byte) {}
