//go:build !cgo || !linux

package lsm

func releaseFreedBlocks() {}
