// Package vfsdir runs the directory store on one of Pebble's in-memory file
// systems, so that tests can fail any I/O call and cut the power.
package vfsdir

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/internal/store/dirstore"
	"github.com/cairn-state/cairn/storage"
)

// New returns a directory store at an absolute path of fsys.
func New(fsys vfs.FS, path string) (storage.Storage, error) {
	store, err := dirstore.New(fileSystem{fsys, ""}, path)
	if err != nil {
		return nil, err
	}
	return directory{store}, nil
}

type directory struct{ *dirstore.Store }

func (d directory) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	found, err := d.Store.List(ctx, prefix)
	var entries []storage.Entry
	for _, entry := range found {
		entries = append(entries, storage.Entry(entry))
	}
	return entries, err
}

// fileSystem is a dirstore.FS, and with a base a dirstore.Root.
type fileSystem struct {
	fs   vfs.FS
	base string
}

func (f fileSystem) at(name string) string { return path.Join(f.base, filepath.ToSlash(name)) }

func (f fileSystem) OpenRoot(name string) (dirstore.Root, error) {
	info, err := f.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return fileSystem{f.fs, f.at(name)}, nil
}

func (f fileSystem) Stat(name string) (fs.FileInfo, error) {
	info, err := f.fs.Stat(f.at(name))
	return info, portable(err)
}

func (f fileSystem) List(dir string) ([]string, error) {
	names, err := f.fs.List(f.at(dir))
	slices.Sort(names) // so that a run makes its calls in the same order each time
	return names, portable(err)
}

// portable gives the in-memory file system's untyped error the type that a real one has.
func portable(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Err.Error() == "not a directory" {
		return &fs.PathError{Op: pathErr.Op, Path: pathErr.Path, Err: syscall.ENOTDIR}
	}
	return err
}

func (f fileSystem) SyncDir(name string) error {
	dir, err := f.fs.OpenDir(f.at(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f fileSystem) CreateTemp(name string) (dirstore.Temp, error) {
	lock, err := f.fs.Lock(f.at(name))
	if err != nil {
		return nil, err
	}
	file, err := f.fs.Create(f.at(name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lockedFile{file, lock}, nil
}

type lockedFile struct {
	vfs.File
	lock io.Closer
}

func (l lockedFile) Close() error { return errors.Join(l.File.Close(), l.lock.Close()) }

func (f fileSystem) RemoveAbandoned(name string) error {
	lock, err := f.fs.Lock(f.at(name))
	if err != nil {
		return err
	}
	return errors.Join(f.Remove(name), lock.Close())
}

func (f fileSystem) Link(oldName, newName string) error {
	return f.fs.Link(f.at(oldName), f.at(newName))
}

func (f fileSystem) Open(name string) (dirstore.File, error) {
	file, err := f.fs.Open(f.at(name))
	if err != nil {
		return nil, err
	}
	return &openFile{File: file}, nil
}

// openFile may be closed during a read, as a real file may. The in-memory one would panic.
type openFile struct {
	vfs.File
	mu     sync.Mutex
	closed bool
}

func (f *openFile) ReadAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return 0, fs.ErrClosed
	}
	return f.File.ReadAt(p, offset)
}

func (f *openFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	return f.File.Close()
}

func (f fileSystem) MkdirAll(dir string) error { return f.fs.MkdirAll(f.at(dir), 0o777) }
func (f fileSystem) Remove(name string) error  { return f.fs.Remove(f.at(name)) }
func (fileSystem) Same(dirstore.Root) bool     { return true }
func (fileSystem) Pin()                        {}
func (fileSystem) Close() error                { return nil }
