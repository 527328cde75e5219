package dirstore

import (
	"io"
	"io/fs"
)

// FS is what a Store needs of a file system. Its paths are absolute.
type FS interface {
	OpenRoot(path string) (Root, error)
	MkdirAll(path string) error
	SyncDir(path string) error
	Stat(path string) (fs.FileInfo, error)
}

// Root is an open directory. Its names are slash-separated, and cannot lead out of it.
type Root interface {
	// CreateTemp makes a new file, which RemoveAbandoned spares until it is closed or its process dies.
	CreateTemp(name string) (Temp, error)
	// RemoveAbandoned removes a file of CreateTemp, unless its writer is alive.
	RemoveAbandoned(name string) error
	// Link gives a file a second name, which must be free.
	Link(oldName, newName string) error
	Open(name string) (File, error)
	List(dir string) ([]string, error)
	Stat(name string) (fs.FileInfo, error)
	MkdirAll(dir string) error
	SyncDir(dir string) error
	// Remove removes a file or an empty directory.
	Remove(name string) error
	// Same reports whether other is the same directory, as opposed to one at the same path.
	Same(other Root) bool
	// Pin stands in for Close on a Root that is kept for Same alone.
	Pin()
	Close() error
}

// Temp is a file being written.
type Temp interface {
	io.WriteCloser
	Sync() error
}

// File is a file being read.
type File interface {
	io.ReaderAt
	io.Closer
}
