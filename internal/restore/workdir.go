package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
)

// maxOwners bounds the stores that may have one task of one location open on
// one disk. There is more than one while a successor takes over from a live process.
const maxOwners = 64

// Dir is a task's working directory, locked until Close.
type Dir struct {
	path string
	lock *flock.Flock
	keep bool
	// defaultRoot is set if the directory is in the default root, which nobody else tidies.
	defaultRoot string
}

// OpenDir locks the first free directory of a task under root, and empties its
// delegate's place. If keep is set, local tables outlive Close. An empty root is
// the default one, where OpenDir and Close also remove what others have left behind.
func OpenDir(root, location string, task ref.TaskID, keep bool) (*Dir, error) {
	if root != "" {
		return claim(root, location, task, keep)
	}
	root, err := defaultRoot()
	if err != nil {
		return nil, err
	}
	unlock, locked := lockRoot(root, rootLockWait)
	defer unlock()
	if locked {
		sweep(root, false)
	}
	d, err := claim(root, location, task, keep)
	if err == nil {
		d.defaultRoot = root
	}
	return d, err
}

func claim(root, location string, task ref.TaskID, keep bool) (*Dir, error) {
	// The names are the user's text, so only their hash goes into the path.
	name := xxh3.HashString(fmt.Sprintf("%q %q", location, task.Operator))
	for owner := range maxOwners {
		d := &Dir{path: filepath.Join(root, fmt.Sprintf("%016x-%d.%d", name, task.Index, owner)), keep: keep}
		locked, err := d.tryLock()
		if locked {
			if err = d.prepare(); err == nil {
				return d, nil
			}
			err = errors.Join(err, d.release())
		}
		if err != nil {
			return nil, fmt.Errorf("working directory %s: %w", d.path, err)
		}
	}
	return nil, fmt.Errorf("all %d working directories of task %s under %s are locked", maxOwners, task, root)
}

func (d *Dir) tryLock() (bool, error) {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return false, err
	}
	d.lock = flock.New(filepath.Join(d.path, "lock"))
	locked, err := d.lock.TryLock()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return false, nil // its last owner has just removed it, or it is another user's
	}
	if !locked {
		return false, err
	}
	// A lock on a file that its last owner has unlinked meanwhile guards nothing.
	held, heldErr := d.lock.Stat()
	named, namedErr := os.Stat(d.lock.Path())
	if heldErr != nil || namedErr != nil || !os.SameFile(held, named) {
		return false, d.lock.Unlock()
	}
	return true, nil
}

func (d *Dir) prepare() error {
	// Whatever the last run left here may be newer than the checkpoint.
	if err := os.RemoveAll(d.Delegate()); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(d.Delegate(), 0o700), os.MkdirAll(d.tables(), 0o700))
}

// Delegate returns the directory for the delegate's files.
func (d *Dir) Delegate() string { return filepath.Join(d.path, "db") }

func (d *Dir) tables() string { return filepath.Join(d.path, "tables") }

// Close removes what no later run can use, and unlocks the directory.
func (d *Dir) Close() error {
	err := d.release()
	if d.defaultRoot != "" {
		unlock, locked := lockRoot(d.defaultRoot, 0)
		defer unlock()
		if locked {
			sweep(d.defaultRoot, true)
		}
	}
	return err
}

func (d *Dir) release() error {
	err := os.RemoveAll(d.Delegate())
	if d.keep {
		return errors.Join(err, d.lock.Unlock())
	}
	err = errors.Join(err, os.RemoveAll(d.tables()))
	// Where an open file cannot be removed, or a new owner is in already, a stub stays.
	_ = os.Remove(d.lock.Path())
	_ = os.Remove(d.path)
	return errors.Join(err, d.lock.Unlock())
}
