package vfsdir

import (
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
)

// LSM returns the lsm delegate on a file system that wraps [vfs.Default].
func LSM(fs vfs.FS) statebackend.Provider {
	return lsm.New().(interface {
		OnFS(vfs.FS) statebackend.Provider
	}).OnFS(fs)
}

// Splitting returns an lsm delegate that stores values in pieces from a small size on, which is at least 8.
func Splitting(provider statebackend.Provider, largestWhole int) statebackend.Provider {
	return provider.(interface {
		Splitting(int) statebackend.Provider
	}).Splitting(largestWhole)
}
