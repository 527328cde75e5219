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
