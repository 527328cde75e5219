//go:build !cgo || !linux

package pebbledb

func releaseFreedBlocks() {}
