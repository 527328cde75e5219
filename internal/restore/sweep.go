package restore

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"
)

const (
	// keepTablesFor is how long local tables wait in the default root for their task to come back.
	keepTablesFor = 24 * time.Hour
	// rootLockWait is short: without the lock, a task at worst misses its local tables.
	rootLockWait = 2 * time.Second
	rootLockPoll = 5 * time.Millisecond
)

var dirName = regexp.MustCompile(`^[0-9a-f]{16}-\d+\.\d+$`)

// lockRoot keeps a sweep from holding a task's directory just when that task comes
// for it. It reports false if another holds the lock, but true if there is none to be had.
func lockRoot(root string, wait time.Duration) (unlock func(), locked bool) {
	lock := flock.New(root, flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		ctx, cancel := context.WithTimeout(context.Background(), wait)
		defer cancel()
		locked, _ = lock.TryLockContext(ctx, rootLockPoll)
	}
	return func() { _ = lock.Unlock() }, locked || err != nil
}

// sweep tidies this user's working directories under root that no live process has
// locked. What it fails to remove is left to the next sweep.
func sweep(root string, closing bool) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !isPrivateDir(info) || !dirName.MatchString(entry.Name()) {
			continue
		}
		d := &Dir{path: filepath.Join(root, entry.Name())}
		if locked, _ := d.tryLock(); locked {
			d.tidy(closing)
		}
	}
}

// tidy removes a database at once, and unlocks the directory. The tables of a killed
// process stay until some store closes, since its tasks may be opening one by one.
// Till then the empty place of the database marks them.
func (d *Dir) tidy(closing bool) {
	database, err := os.ReadDir(d.Delegate())
	killed := err == nil
	if tables, _ := os.ReadDir(d.tables()); len(tables) == 0 || killed && closing {
		_ = d.release()
		return
	}
	if len(database) > 0 {
		_ = d.prepare()
	}
	// Removing the database, here or at Close, set this time.
	if info, err := os.Stat(d.path); err == nil && time.Since(info.ModTime()) > keepTablesFor {
		_ = d.release()
		return
	}
	_ = d.lock.Unlock()
}
