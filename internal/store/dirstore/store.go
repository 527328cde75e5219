// Package dirstore is the directory store, over a file system that tests can replace.
package dirstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

var (
	errRootLost = errors.New("the directory was removed or replaced while in use")
	// errNoRoot is the state of a location that nobody has written to yet.
	errNoRoot = fmt.Errorf("no such directory: %w", fs.ErrNotExist)
)

// Entry is one object in a listing.
type Entry struct {
	Name string
	Size int64
}

// Store is what storage.Dir is made of.
type Store struct {
	fs   FS
	path string

	first       atomic.Pointer[Root] // the directory first seen at path
	rootDurable atomic.Bool
	durableDirs sync.Map // children of the root whose names are synced
	creates     atomic.Uint64
}

// New returns the store at an absolute path. It changes nothing on disk.
func New(fsys FS, path string) (*Store, error) {
	s := &Store{fs: fsys, path: path}
	if err := s.checkRoot(); err != nil && !errors.Is(err, errNoRoot) {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return s, nil
}

// Location returns the root's path.
func (s *Store) Location() string { return s.path }

// openRoot opens the directory at the store's path, unless an earlier call saw another one there.
func (s *Store) openRoot() (Root, error) {
	for {
		first := s.first.Load()
		root, err := s.fs.OpenRoot(s.path)
		switch {
		case err != nil && first != nil && absent(err):
			return nil, errRootLost
		case err != nil:
			return nil, s.explain(err)
		case first == nil:
			if s.first.CompareAndSwap(nil, &root) {
				root.Pin()
				continue
			}
			_ = root.Close()
		case (*first).Same(root):
			return root, nil
		default:
			_ = root.Close()
			return nil, errRootLost
		}
	}
}

func (s *Store) checkRoot() error {
	root, err := s.openRoot()
	if err != nil {
		return err
	}
	return root.Close()
}

// explain says why the root could not be opened.
func (s *Store) explain(err error) error {
	for dir := s.path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, statErr := s.fs.Stat(dir); statErr == nil {
			if !info.IsDir() {
				return fmt.Errorf("%s is a plain file, %w", dir, syscall.ENOTDIR)
			}
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return errNoRoot
	}
	return err
}

// inRoot runs do in the root. Its result counts only if the root is still in place afterwards.
func (s *Store) inRoot(ctx context.Context, do func(Root) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	root, err := s.openRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	err = do(root)
	if lost := s.checkRoot(); lost != nil {
		return lost
	}
	return err
}

// failed names the operation and the file in err, which may be nil.
func (s *Store) failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: s.path + string(filepath.Separator) + filepath.FromSlash(name), Err: err}
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// checkLocal refuses names that this system cannot hold, and those of temporaries.
func checkLocal(name string) error {
	if _, err := filepath.Localize(name); err != nil || strings.HasPrefix(name, tempPrefix) {
		return fmt.Errorf("%w: a directory cannot hold an object of this name", fs.ErrInvalid)
	}
	return nil
}

// Read opens a piece of an object.
func (s *Store) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := errors.Join(objectname.CheckRead(name, offset, length), checkLocal(name)); err != nil {
		return nil, s.failed("read", name, err)
	}
	var file File
	var size int64
	err := s.inRoot(ctx, func(root Root) error {
		info, err := root.Stat(name)
		if absent(err) || err == nil && !info.Mode().IsRegular() {
			return fs.ErrNotExist
		} else if err != nil {
			return err
		}
		size = info.Size()
		opened, err := root.Open(name)
		if err == nil {
			file = opened
		}
		return err
	})
	if err != nil {
		if file != nil {
			_ = file.Close()
		}
		return nil, s.failed("read", name, err)
	}
	if length < 0 {
		length = math.MaxInt64
	}
	section := io.NewSectionReader(file, offset, max(0, min(length, size-offset)))
	return struct {
		io.Reader
		io.Closer
	}{contextReader{ctx, section}, file}, nil
}

// contextReader ends a long copy when its context does.
type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.reader.Read(p)
}

// List returns the objects with a prefix, sorted.
func (s *Store) List(ctx context.Context, prefix string) ([]Entry, error) {
	var entries []Entry
	err := s.inRoot(ctx, func(root Root) error {
		dir, begin := path.Split(prefix)
		if objectname.CheckPrefix(prefix) != nil || checkLocal(path.Clean(dir)) != nil {
			return nil // no name begins like this
		}
		return walk(ctx, root, dir, begin, func(e Entry) { entries = append(entries, e) })
	})
	if err != nil && !errors.Is(err, errNoRoot) {
		return nil, s.failed("list", prefix, err)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

// walk visits the objects at or under those children of dir that have the given beginning.
// dir is empty or ends in a slash.
func walk(ctx context.Context, root Root, dir, begin string, visit func(Entry)) error {
	seen := map[string]bool{}
	// A child that vanishes may have been replaced by one that the directory did not
	// have when it was read. To miss both would hide a head record, so it is read again.
	for vanished := true; vanished; {
		children, err := root.List(path.Clean(dir))
		if absent(err) {
			return nil
		} else if err != nil {
			return err
		}
		vanished = false
		for _, child := range children {
			if seen[child] || !strings.HasPrefix(child, begin) || strings.HasPrefix(dir+child, tempPrefix) {
				continue
			}
			seen[child] = true
			if err = visitChild(ctx, root, dir+child, visit); absent(err) {
				vanished, err = true, nil
			}
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
	}
	return nil
}

func visitChild(ctx context.Context, root Root, name string, visit func(Entry)) error {
	info, err := root.Stat(name)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return walk(ctx, root, name+"/", "", visit)
	case info.Mode().IsRegular():
		visit(Entry{Name: name, Size: info.Size()})
	}
	return nil
}

// Delete removes objects. It syncs nothing: after a power loss they may be back, whole.
func (s *Store) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := errors.Join(objectname.Check(name), checkLocal(name)); err != nil {
			return s.failed("delete", name, err)
		}
	}
	err := s.inRoot(ctx, func(root Root) error {
		var errs error
		for _, name := range names {
			if err := ctx.Err(); err != nil {
				return err
			}
			// One stubborn file must not keep the others for ever.
			if err := remove(root, name); errs == nil {
				errs = err
			}
		}
		return errs
	})
	if errors.Is(err, errNoRoot) {
		return nil
	}
	return s.failed("delete in", "", err)
}

// remove deletes one object and the directories that this empties. The root's
// children stay, which lets Create remember that they are durable.
func remove(root Root, name string) error {
	info, err := root.Stat(name)
	if err == nil && !info.IsDir() {
		err = root.Remove(name)
	}
	if err != nil && !absent(err) {
		return err
	}
	for dir := path.Dir(name); strings.Contains(dir, "/"); dir = path.Dir(dir) {
		if info, err := root.Stat(dir); err != nil || !info.IsDir() || root.Remove(dir) != nil {
			break
		}
	}
	return nil
}
