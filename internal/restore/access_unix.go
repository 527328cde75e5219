//go:build unix

package restore

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// isPrivateDir reports whether info is of a directory that this user owns, and no other can change.
func isPrivateDir(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.IsDir() && int(stat.Uid) == os.Geteuid() && info.Mode().Perm()&0o022 == 0
}

func writable(dir string) error {
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}
