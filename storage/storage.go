// Package storage is the small object store that Cairn keeps its checkpoints
// in, with a directory store and an in-memory one.
package storage

import (
	"context"
	"io"
	"io/fs"
)

var (
	// ErrExists is wrapped by the error of a Create whose name is taken.
	ErrExists = fs.ErrExist
	// ErrNotFound is wrapped by the error of a Read of an absent object.
	ErrNotFound = fs.ErrNotExist
)

// ToEnd is the length that makes Read return the rest of an object.
const ToEnd int64 = -1

// Storage holds immutable objects under slash-separated names, which satisfy
// [fs.ValidPath]; no name is also the directory of another. Any goroutine may
// call any method, and each call sees the effect of every call that returned
// before it began, in any process. Package storagetest checks an implementation.
//
// The interface is complete: methods will not be added.
type Storage interface {
	// Create stores size bytes of data under name, only if the name is free.
	// The object appears whole or not at all, and is durable once Create
	// returns nil. After any error but ErrExists it may still appear, even later.
	// A store that retries may give ErrExists for its own first try.
	Create(ctx context.Context, name string, data io.ReaderAt, size int64) error

	// Read returns up to length bytes from offset, fewer if the object ends
	// first. The caller closes the reader, and keeps ctx alive until then.
	// Another goroutine may close the reader during a read, to end one that is stuck.
	Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)

	// List returns every object whose name begins with prefix, sorted by name.
	// It need not be a snapshot: it may miss what is created or deleted meanwhile.
	List(ctx context.Context, prefix string) ([]Entry, error)

	// Delete removes the named objects. An absent one is no error.
	Delete(ctx context.Context, names ...string) error

	// Location identifies the store: an absolute path, or a URL without secrets.
	Location() string
}

// Entry is one object in a listing.
type Entry struct {
	Name string
	Size int64
}
