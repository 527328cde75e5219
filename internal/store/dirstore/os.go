package dirstore

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"

	"github.com/cairn-state/cairn/internal/sys/pageflush"
)

// OS is the operating system's file system.
type OS struct{}

// OpenRoot implements [FS].
func (OS) OpenRoot(path string) (Root, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	dir, err := root.Open(".")
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &osRoot{Root: root, info: info, handle: handleOf(dir)}, nil
}

// MkdirAll implements [FS].
func (OS) MkdirAll(path string) error { return os.MkdirAll(path, 0o777) }

// SyncDir implements [FS].
func (OS) SyncDir(path string) error { return syncDir(os.Open, path) }

// Stat implements [FS].
func (OS) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

func syncDir(open func(string) (*os.File, error), name string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory that is open for reading; NTFS journals names.
	}
	dir, err := open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

type osRoot struct {
	*os.Root
	info   fs.FileInfo
	handle string
}

func (r *osRoot) CreateTemp(name string) (Temp, error) {
	file, err := r.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	// Without the lock the file may be swept, and Create then starts again.
	_ = tryLock(file)
	return osTemp{file, pageflush.NewWriter(file)}, nil
}

// osTemp leaves little for its Sync to do.
type osTemp struct {
	file *os.File
	io.Writer
}

func (t osTemp) Sync() error { return t.file.Sync() }

func (t osTemp) Close() error { return t.file.Close() }

func (r *osRoot) RemoveAbandoned(name string) error {
	file, err := r.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(tryLock(file), file.Close()); err != nil {
		return err
	}
	return r.Remove(name)
}

func (r *osRoot) Open(name string) (File, error) { return r.Root.Open(name) }

func (r *osRoot) List(name string) ([]string, error) {
	dir, err := r.Root.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

func (r *osRoot) MkdirAll(dir string) error { return r.Root.MkdirAll(dir, 0o777) }

func (r *osRoot) SyncDir(dir string) error { return syncDir(r.Root.Open, dir) }

func (r *osRoot) Same(other Root) bool {
	o, ok := other.(*osRoot)
	return ok && os.SameFile(r.info, o.info) && (r.handle == o.handle || r.handle == "" || o.handle == "")
}

// Pin closes the directory if no new one can be taken for it: it has a handle, or this is Windows, which
// reuses no file IDs. Otherwise it stays open until the collector frees r, and so keeps its inode number.
func (r *osRoot) Pin() {
	if r.handle != "" || runtime.GOOS == "windows" {
		_ = r.Close()
	}
}
