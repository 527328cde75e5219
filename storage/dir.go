package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/cairn-state/cairn/internal/store/dirstore"
	"github.com/cairn-state/cairn/internal/store/objectname"
)

// Dir is a Storage in a directory, with one file for each object. Processes may
// share it. Its file system must have hard links.
//
// An object's name cannot also be the directory of another, or begin with
// ".cairn-tmp-". Symbolic links that lead out of the directory are refused.
// If the directory is removed or replaced, every later call fails.
type Dir struct {
	store *dirstore.Store
}

// NewDir returns the store in the directory at path. It changes nothing on disk:
// a missing directory is an empty store, and the first Create makes it.
func NewDir(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("open a directory store: the path is empty")
	}
	if scheme, _ := objectname.CutScheme(path); scheme != "" {
		return nil, fmt.Errorf("open a directory store: got a URL (%s://...), not a path; package storage/s3 opens s3:// URLs", scheme)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	store, err := dirstore.New(dirstore.OS{}, absolute)
	if err != nil {
		return nil, err
	}
	return &Dir{store}, nil
}

// Location implements [Storage].
func (d *Dir) Location() string { return d.store.Location() }

// Create implements [Storage]. After ErrExists, the object that has the name is durable too.
func (d *Dir) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	return d.store.Create(ctx, name, data, size)
}

// Read implements [Storage].
func (d *Dir) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	return d.store.Read(ctx, name, offset, length)
}

// List implements [Storage].
func (d *Dir) List(ctx context.Context, prefix string) ([]Entry, error) {
	found, err := d.store.List(ctx, prefix)
	var entries []Entry
	for _, entry := range found {
		entries = append(entries, Entry(entry))
	}
	return entries, err
}

// Delete implements [Storage]. A power loss may bring a deleted object back.
func (d *Dir) Delete(ctx context.Context, names ...string) error {
	return d.store.Delete(ctx, names...)
}
