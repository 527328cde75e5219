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

	"github.com/cairn-state/cairn/internal/sys/pageflush"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
)

const (
	tableSuffix = ".sst"
	// compactionCategory is how Pebble labels the output of a compaction.
	compactionCategory vfs.DiskWriteCategory = "pebble-compaction"
)

// shieldFS latches each I/O error where it happens, and the first one breaks the
// delegate. What Pebble returns proves nothing: Excise, for one, takes a table
// that it cannot read for empty. So ask [lifetime.check] after every call into it.
//
// Pebble is not told of write errors, since it would retry a flush for ever and
// treats a failed MANIFEST as fatal. Writes after one succeed into nothing.
// A failed Link is no fault, as Pebble then copies the file.
//
// It never syncs: after a crash nobody reads these files.
type shieldFS struct {
	vfs.FS
	life *lifetime
	// directory must let go of a table before it is deleted.
	directory *directory
	// way is given to checkpoints while tables are written or uploaded.
	way *rightofway.Way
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
		f.buffer, f.turn = writeBuffers.Get().(*bufio.Writer), s.way.NewTurn()
		f.buffer.Reset(file)
		if category == compactionCategory { // Other tables are few, and most are gone before the system would write them.
			f.buffer.Reset(pageflush.NewWriter(file))
		}
	}
	return f, nil
}

// note latches err and returns it. That a file is absent, or has been closed under
// its reader, is an answer and no fault.
func (s *shieldFS) note(err error) error {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrClosed) {
		s.absorb(err)
	}
	return err
}

// Open takes an absent table for damage: Pebble opens only those that it needs.
func (s *shieldFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.openIfPresent(name, options...)
	if errors.Is(err, fs.ErrNotExist) && strings.HasSuffix(name, tableSuffix) {
		s.absorb(damage(name, err))
	}
	return file, err
}

func (s *shieldFS) openIfPresent(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.Open(name, options...)
	if err != nil {
		return nil, s.note(err)
	}
	return &readFile{File: file, shield: s, path: name}, nil
}

func (s *shieldFS) Stat(name string) (vfs.FileInfo, error) {
	info, err := s.FS.Stat(name)
	return info, s.note(err)
}

func (s *shieldFS) List(dir string) ([]string, error) {
	names, err := s.FS.List(dir)
	return names, s.note(err)
}

func (s *shieldFS) MkdirAll(dir string, perm fs.FileMode) error {
	return s.note(s.FS.MkdirAll(dir, perm))
}

func (s *shieldFS) RemoveAll(name string) error { return s.note(s.FS.RemoveAll(name)) }

// OpenDir is only called in order to sync.
func (s *shieldFS) OpenDir(string) (vfs.File, error) { return &shieldFile{shield: s}, nil }

// Lock takes no lock: the directory is the delegate's alone.
func (s *shieldFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (s *shieldFS) Rename(oldName, newName string) error {
	s.absorb(s.FS.Rename(oldName, newName))
	return nil
}

func (s *shieldFS) Remove(name string) error {
	_ = s.note(s.directory.remove(name, s.FS.Remove))
	return nil
}

func (s *shieldFS) Unwrap() vfs.FS { return s.FS }

// writeBuffers spare tables a system call for each block.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// shieldFile is a file that is written from start to end, and never fails.
type shieldFile struct {
	shield *shieldFS
	file   vfs.File // nil if there is nothing to write to
	// Only a table has these.
	buffer *bufio.Writer
	turn   *rightofway.Turn
}

func (f *shieldFile) Write(p []byte) (int, error) {
	var err error
	switch {
	case f.file == nil || f.shield.life.err() != nil:
	case f.buffer != nil:
		_, err = f.buffer.Write(p)
		f.turn.Did(len(p))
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

// readFile is a file that is open for reading, and latches its errors.
type readFile struct {
	vfs.File
	shield *shieldFS
	path   string
}

func (f *readFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	if errors.Is(err, io.EOF) {
		return n, err
	}
	return n, f.shield.note(err)
}

// ReadAt reports a table that has been cut short as damaged. Pebble would
// pass on a bare io.EOF, which names no file and looks like an orderly end.
func (f *readFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		if !strings.HasSuffix(f.path, tableSuffix) {
			return n, err
		}
		err = damage(f.path, errors.New("it ends early"))
	}
	return n, f.shield.note(err)
}

func (f *readFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	return info, f.shield.note(err)
}
