package vfsdir

import (
	"io"
	"math/rand/v2"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Disk is an in-memory file system whose power any goroutine may cut at any time.
//
// Pebble's own is not. Link, Lock and ReuseForWrite take the read side of its
// clone lock twice, and so deadlock with a clone that begins in between.
type Disk struct {
	*vfs.MemFS
	// crashing keeps a clone away from those three.
	crashing sync.RWMutex
}

// NewDisk returns an empty disk.
func NewDisk() *Disk { return &Disk{MemFS: vfs.NewCrashableMem()} }

// AfterPowerLoss returns a copy with all that was synced, and some percent of the rest.
func (d *Disk) AfterPowerLoss(seed uint64, percentKept int) *Disk {
	d.crashing.Lock()
	defer d.crashing.Unlock()
	return &Disk{MemFS: d.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percentKept, RNG: rand.New(rand.NewPCG(seed, 0))})}
}

// Link implements [vfs.FS].
func (d *Disk) Link(oldName, newName string) error {
	d.crashing.RLock()
	defer d.crashing.RUnlock()
	return d.MemFS.Link(oldName, newName)
}

// Lock implements [vfs.FS].
func (d *Disk) Lock(name string) (io.Closer, error) {
	d.crashing.RLock()
	defer d.crashing.RUnlock()
	return d.MemFS.Lock(name)
}

// ReuseForWrite implements [vfs.FS].
func (d *Disk) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.crashing.RLock()
	defer d.crashing.RUnlock()
	return d.MemFS.ReuseForWrite(oldName, newName, category)
}
