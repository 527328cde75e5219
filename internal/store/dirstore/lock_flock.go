//go:build unix && !aix && !solaris

package dirstore

import (
	"os"
	"syscall"
)

// tryLock takes a lock that lasts until the file is closed or the process dies.
func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}
