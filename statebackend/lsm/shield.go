package lsm

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/internal/priority"
	"github.com/cairn-state/cairn/internal/sys/pageflush"
)

const (
	tableSuffix = ".sst"
	yieldEvery  = 32 << 10
	// compactionCategory is how Pebble labels the output of a compaction.
	compactionCategory vfs.DiskWriteCategory = "pebble-compaction"
)

// shieldFS keeps write errors from Pebble, which would retry a flush for ever
// and treats a failed MANIFEST as fatal. The first error breaks the delegate,
// and all writes from then on succeed into nothing.
//
// It never syncs: after a crash nobody reads these files.
type shieldFS struct {
	vfs.FS
	life *lifetime
	// directory must let go of a table before it is deleted.
	directory *directory
}

// absorb latches err.
func (s *shieldFS) absorb(err error) { _ = s.life.check(err) }

func (s *shieldFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionCategory && s.life.err() != nil {
		return nil, pebble.ErrCancelledCompaction // Close need not wait for the rest of it.
	}
	file, err := s.FS.Create(name, category)
	if err != nil {
		s.absorb(err)
		return &shieldFile{shield: s}, nil
	}
	f := &shieldFile{shield: s, file: file}
	if strings.HasSuffix(name, tableSuffix) {
		f.buffer = writeBuffers.Get().(*bufio.Writer)
		f.buffer.Reset(file)
		if category == compactionCategory { // Other tables are few, and most are gone before the system would write them.
			f.buffer.Reset(pageflush.NewWriter(file))
		}
	}
	return f, nil
}

func (s *shieldFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.Open(name, options...)
	if err != nil || !strings.HasSuffix(name, tableSuffix) {
		return file, err
	}
	return tableFile{File: file, path: name}, nil
}

// OpenDir is only called in order to sync.
func (s *shieldFS) OpenDir(string) (vfs.File, error) { return &shieldFile{shield: s}, nil }

// Lock takes no lock: the directory is the delegate's alone.
func (s *shieldFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (s *shieldFS) Rename(oldName, newName string) error {
	s.absorb(s.FS.Rename(oldName, newName))
	return nil
}

func (s *shieldFS) Remove(name string) error {
	if err := s.directory.remove(name, s.FS.Remove); !errors.Is(err, fs.ErrNotExist) {
		s.absorb(err)
	}
	return nil
}

func (s *shieldFS) Unwrap() vfs.FS { return s.FS }

// writeBuffers spare tables a system call for each block.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// shieldFile is a file that is written from start to end, and never fails.
type shieldFile struct {
	shield *shieldFS
	file   vfs.File      // nil if there is nothing to write to
	buffer *bufio.Writer // only for a table
	// unyielded is the bytes written since other goroutines last had a turn.
	unyielded int
}

func (f *shieldFile) Write(p []byte) (int, error) {
	var err error
	switch {
	case f.file == nil || f.shield.life.err() != nil:
	case f.buffer != nil:
		_, err = f.buffer.Write(p)
		// A checkpoint is a chain of short steps. While tables are being written on every
		// spare core, each step would otherwise wait out a whole time slice.
		if f.unyielded += len(p); f.unyielded >= yieldEvery {
			f.unyielded = 0
			priority.Yield()
		}
	default:
		_, err = f.file.Write(p)
	}
	f.shield.absorb(err)
	return len(p), nil
}

func (f *shieldFile) Close() error {
	if f.buffer != nil {
		f.shield.absorb(f.buffer.Flush())
		f.buffer.Reset(nil)
		writeBuffers.Put(f.buffer)
		f.buffer = nil
	}
	if f.file != nil {
		f.shield.absorb(f.file.Close())
		f.file = nil
	}
	return nil
}

func (*shieldFile) Sync() error                             { return nil }
func (*shieldFile) SyncData() error                         { return nil }
func (*shieldFile) SyncTo(int64) (fullSync bool, err error) { return false, nil }
func (*shieldFile) Preallocate(_, _ int64) error            { return nil }
func (*shieldFile) Prefetch(_, _ int64) error               { return nil }
func (*shieldFile) Fd() uintptr                             { return vfs.InvalidFd }
func (*shieldFile) Read([]byte) (int, error)                { return 0, errors.ErrUnsupported }
func (*shieldFile) ReadAt([]byte, int64) (int, error)       { return 0, errors.ErrUnsupported }
func (*shieldFile) WriteAt([]byte, int64) (int, error)      { return 0, errors.ErrUnsupported }
func (*shieldFile) Stat() (vfs.FileInfo, error)             { return nil, errors.ErrUnsupported }

// tableFile reports a table that has been cut short as damaged. Pebble would
// pass on a bare io.EOF, which names no file and looks like an orderly end.
type tableFile struct {
	vfs.File
	path string
}

func (f tableFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = damage(f.path, errors.New("it ends early"))
	}
	return n, err
}
