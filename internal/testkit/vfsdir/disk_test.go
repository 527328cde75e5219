package vfsdir_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Without the disk's own lock, each case deadlocks.
func TestPowerMayFailDuringAnyCall(t *testing.T) {
	for name, call := range map[string]func(*vfsdir.Disk) error{
		"Link": func(disk *vfsdir.Disk) error { return errors.Join(disk.Link("kept", "link"), disk.Remove("link")) },
		"Lock": func(disk *vfsdir.Disk) error {
			lock, err := disk.Lock("lock")
			if err != nil {
				return err
			}
			return lock.Close()
		},
		"ReuseForWrite": func(disk *vfsdir.Disk) error {
			file, err := disk.ReuseForWrite("kept", "kept", vfs.WriteCategoryUnspecified)
			if err != nil {
				return err
			}
			return file.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfsdir.NewDisk()
			file, err := disk.Create("kept", vfs.WriteCategoryUnspecified)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			const rounds = 20_000
			var callErr error
			var calling sync.WaitGroup
			calling.Go(func() {
				for round := 0; round < rounds && callErr == nil; round++ {
					callErr = call(disk)
				}
			})
			for seed := range uint64(rounds) {
				if _, err := disk.AfterPowerLoss(seed, 100).Stat("kept"); err != nil {
					t.Error(err)
					break
				}
			}
			if calling.Wait(); callErr != nil {
				t.Error(callErr)
			}
		})
	}
}
