package restore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// maxPrivateNames bounds the names to try in a temporary directory, where others may have taken some.
const maxPrivateNames = 16

// defaultRoot makes and returns the place for working directories, unless the user
// names one: in the user's cache if that is writable, or else in a temporary directory.
func defaultRoot() (string, error) {
	cache, err := os.UserCacheDir()
	if err == nil {
		root := filepath.Join(cache, "cairn")
		if err = makeWritable(root); err == nil {
			return root, nil
		}
	}
	for _, temp := range temporaryDirs() {
		root, tempErr := privateDir(temp)
		if tempErr == nil {
			return root, nil
		}
		err = errors.Join(err, tempErr)
	}
	return "", fmt.Errorf("no default working directory (set WorkDir): %w", err)
}

// temporaryDirs prefers /var/tmp to /tmp, which is often in memory.
func temporaryDirs() []string {
	if runtime.GOOS == "windows" || os.Getenv("TMPDIR") != "" {
		return []string{os.TempDir()}
	}
	return []string{"/var/tmp", os.TempDir()}
}

// privateDir returns a directory in temp that only this user can enter. It passes
// over a link, or another user's directory, that has the name.
func privateDir(temp string) (string, error) {
	first := filepath.Join(temp, fmt.Sprintf("cairn-%d", os.Geteuid()))
	for i := range maxPrivateNames {
		dir := first
		if i > 0 {
			dir = fmt.Sprintf("%s.%d", first, i)
		}
		madeErr := os.MkdirAll(dir, 0o700)
		info, err := os.Lstat(dir)
		if err != nil {
			return "", errors.Join(madeErr, err)
		}
		if isPrivateDir(info) {
			return dir, makeWritable(dir)
		}
	}
	return "", fmt.Errorf("%s and the names after it are not this user's alone", first)
}

func makeWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return writable(dir)
}
