package dirstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

const (
	// tempPrefix begins the names of unfinished objects, which all lie in the root.
	tempPrefix = ".cairn-tmp-"
	// sweepEvery is the number of creates between two searches for abandoned temporaries.
	sweepEvery = 256
	// maxRaces bounds the tries against deletes that remove a directory or a temporary.
	maxRaces = 100
)

var (
	errTaken = fmt.Errorf("%w", fs.ErrExist)
	errSwept = errors.New("its temporary file was removed")

	buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}
)

// Create writes and syncs a temporary, links it to the name, and syncs the way to that name.
func (s *Store) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	if err := errors.Join(objectname.CheckCreate(name, size), checkLocal(name), ctx.Err()); err != nil {
		return s.failed("create", name, err)
	}
	err := s.makeRoot()
	if err == nil {
		err = s.inRoot(ctx, func(root Root) error {
			if s.creates.Inc()%sweepEvery == 1 {
				sweep(root)
			}
			err := errSwept
			for try := 0; try < maxRaces && errors.Is(err, errSwept); try++ {
				err = s.create(ctx, root, name, io.NewSectionReader(data, 0, size))
			}
			return err
		})
	}
	if errors.Is(err, fs.ErrExist) && !errors.Is(err, errTaken) {
		// Callers take ErrExist as proof of an object, so no other failure may wrap it.
		err = errors.New(err.Error())
	}
	return s.failed("create", name, err)
}

// makeRoot makes the root exist durably. It syncs every ancestor, since whoever
// made one may have died before syncing it.
func (s *Store) makeRoot() error {
	if s.rootDurable.Load() {
		return nil
	}
	err := s.checkRoot()
	if errors.Is(err, errNoRoot) {
		err = s.fs.MkdirAll(s.path)
	}
	if err != nil {
		return err
	}
	for dir := s.path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		err := s.fs.SyncDir(filepath.Dir(dir))
		// Such an ancestor is not ours to read, or lies on a file system that takes no writes.
		foreign := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL)
		if err != nil && !foreign {
			return err
		}
	}
	s.rootDurable.Store(true)
	return nil
}

// sweep removes the temporaries of dead writers. What it misses, a later sweep takes.
func sweep(root Root) {
	names, _ := root.List(".")
	for _, name := range names {
		if strings.HasPrefix(name, tempPrefix) {
			_ = root.RemoveAbandoned(name)
		}
	}
}

func (s *Store) create(ctx context.Context, root Root, name string, data *io.SectionReader) error {
	tempName := tempPrefix + rand.Text()
	temp, err := root.CreateTemp(tempName)
	if err != nil {
		return err
	}
	if err = fill(ctx, temp, data); err == nil {
		err = s.link(root, tempName, name)
	}
	// Neither failure matters: the data is synced, and a sweep takes what is left.
	_ = temp.Close()
	_ = root.Remove(tempName)
	if err != nil && !errors.Is(err, errTaken) {
		return err
	}
	// The winner of a taken name may not have synced it yet, and our caller will rely on it.
	if err := s.syncWayTo(root, name); err != nil {
		return err
	}
	return err
}

func fill(ctx context.Context, temp Temp, data *io.SectionReader) error {
	buffer, _ := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	n, err := io.CopyBuffer(struct{ io.Writer }{temp}, contextReader{ctx, data}, buffer[:])
	if err != nil {
		return err
	}
	if n < data.Size() {
		return io.ErrUnexpectedEOF
	}
	return temp.Sync()
}

// link gives the temporary its final name, making directories as needed.
func (s *Store) link(root Root, tempName, name string) error {
	err := root.Link(tempName, name)
	for try := 0; try < maxRaces && errors.Is(err, fs.ErrNotExist); try++ {
		if _, err := root.Stat(tempName); absent(err) {
			return errSwept
		}
		top, _, _ := strings.Cut(name, "/")
		s.durableDirs.Delete(top)
		// A delete that prunes meanwhile makes MkdirAll fail in either of these ways.
		if err = root.MkdirAll(path.Dir(name)); err == nil || errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
			err = root.Link(tempName, name)
		}
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := root.Stat(name); err == nil && !info.Mode().IsRegular() {
		return errors.New("a directory or a special file has this name")
	} else if err != nil && !absent(err) {
		return err
	}
	return errTaken
}

// syncWayTo syncs the directories from an object's own up to the root. Deeper
// ones come and go at the hands of any process, so none is taken to be durable.
func (s *Store) syncWayTo(root Root, name string) error {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		// An absent directory means that the object has been deleted already.
		if err := root.SyncDir(dir); err != nil && !absent(err) {
			return err
		}
	}
	top, _, nested := strings.Cut(name, "/")
	if _, durable := s.durableDirs.Load(top); nested && durable {
		return nil
	}
	if err := root.SyncDir("."); err != nil {
		return err
	}
	if nested {
		s.durableDirs.Store(top, true)
	}
	return nil
}
