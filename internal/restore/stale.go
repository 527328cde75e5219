package restore

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// RemoveStale removes the working directories of the task's operator that nobody has
// locked: those of killed processes, and of tasks that have moved or gone in a rescale.
func (d *Dir) RemoveStale() error {
	root, name := filepath.Split(d.path)
	operator, _, _ := strings.Cut(name, "-")
	entries, err := os.ReadDir(root)
	for _, entry := range entries {
		if entry.Name() == name || !entry.IsDir() || !dirName.MatchString(entry.Name()) || !strings.HasPrefix(entry.Name(), operator) {
			continue
		}
		stale := &Dir{path: filepath.Join(root, entry.Name())}
		locked, staleErr := stale.tryLock()
		if locked {
			staleErr = stale.release()
		}
		err = errors.Join(err, staleErr)
	}
	return err
}
