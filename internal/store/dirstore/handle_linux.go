package dirstore

import (
	"os"

	"golang.org/x/sys/unix"
)

// handleOf returns what tells a directory from a later one with its inode number, or
// "" if the file system has nothing of the kind that lasts while the directory is closed.
func handleOf(dir *os.File) string {
	fd := int(dir.Fd())
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) != nil {
		return ""
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		if handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH); err == nil {
			return string(handle.Bytes())
		}
	}
	return ""
}
