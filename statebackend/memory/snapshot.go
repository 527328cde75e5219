package memory

import (
	"bytes"
	"context"
	"fmt"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// targetFileSize is the size past which a file ends with its key group, so that
// a task that restores a part of the range fetches a part of the files.
const targetFileSize = 4 << 20

type snapshot struct {
	groups  ref.Range
	entries atomic.Pointer[tree] // nil once closed
}

func newSnapshot(entries *tree, groups ref.Range) *snapshot {
	s := &snapshot{groups: groups}
	s.entries.Store(entries)
	return s
}

func (s *snapshot) Scan(ctx context.Context, visit statebackend.Visitor) (err error) {
	entries := s.entries.Load()
	if entries == nil {
		return statebackend.ErrClosed
	}
	entries.Ascend(func(e entry) bool {
		err = ctx.Err()
		return err == nil && visit(e.key, e.value)
	})
	return err
}

// Files encodes the tree as one or more files whose ranges tile the delegate's.
func (s *snapshot) Files(ctx context.Context) ([]statebackend.SnapshotFile, error) {
	var files []statebackend.SnapshotFile
	content := beginFile()
	start, previous := s.groups.Start, s.groups.Start
	finish := func(end int) {
		name := fmt.Sprintf("groups-%05d.mem", start)
		files = append(files, s.file(name, ref.Range{Start: start, End: end}, endFile(content)))
		content, start = beginFile(), end
	}
	err := s.Scan(ctx, func(key, value []byte) bool {
		group := bytekey.GroupOf(key)
		if group != previous && len(content) >= targetFileSize {
			finish(group)
		}
		content, previous = appendEntry(content, key, value), group
		return true
	})
	if err != nil {
		return nil, err
	}
	finish(s.groups.End)
	return files, nil
}

func (s *snapshot) file(name string, groups ref.Range, content []byte) statebackend.SnapshotFile {
	return statebackend.SnapshotFile{
		Name:   name,
		Size:   int64(len(content)),
		Groups: groups,
		Open: func() (statebackend.FileReader, error) {
			if s.entries.Load() == nil {
				return nil, statebackend.ErrClosed
			}
			return fileReader{bytes.NewReader(content)}, nil
		},
	}
}

func (s *snapshot) Close() error {
	s.entries.Store(nil)
	return nil
}

type fileReader struct{ *bytes.Reader }

func (fileReader) Close() error { return nil }
