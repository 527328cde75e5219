package pageflush

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

type system struct{ file File }

func (s system) send(start, end int64) error {
	return s.syncRange(start, end, unix.SYNC_FILE_RANGE_WRITE)
}

func (s system) await(start, end int64) error {
	return s.syncRange(start, end, unix.SYNC_FILE_RANGE_WAIT_BEFORE)
}

func (s system) syncRange(start, end int64, flags int) error {
	err := unix.SyncFileRange(int(s.file.Fd()), start, end-start, flags)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) {
		return nil // A sandbox may not offer the call. It is only for speed.
	}
	return os.NewSyscallError("sync_file_range", err)
}
