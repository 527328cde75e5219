package storage

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

// Memory is a Storage that lives and dies with the process. It is meant for tests.
type Memory struct {
	location string

	mu      sync.Mutex
	objects map[string][]byte
}

// NewMemory returns an empty store with a location of its own.
func NewMemory() *Memory {
	return &Memory{location: "memory://" + rand.Text(), objects: map[string][]byte{}}
}

// Location implements [Storage].
func (m *Memory) Location() string { return m.location }

// Create implements [Storage].
func (m *Memory) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := objectname.CheckCreate(name, size); err != nil {
		return &fs.PathError{Op: "create", Path: name, Err: err}
	}
	content := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(data, 0, size), content); err != nil {
		return fmt.Errorf("create %s: %w", name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.objects[name]; taken {
		return &fs.PathError{Op: "create", Path: name, Err: ErrExists}
	}
	m.objects[name] = content
	return nil
}

// Read implements [Storage].
func (m *Memory) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := objectname.CheckRead(name, offset, length); err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	m.mu.Lock()
	content, found := m.objects[name]
	m.mu.Unlock()
	if !found {
		return nil, &fs.PathError{Op: "read", Path: name, Err: ErrNotFound}
	}
	if length == ToEnd {
		length = int64(len(content))
	}
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(content), offset, length)), nil
}

// List implements [Storage].
func (m *Memory) List(ctx context.Context, prefix string) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var entries []Entry
	for name, content := range m.objects {
		if strings.HasPrefix(name, prefix) {
			entries = append(entries, Entry{Name: name, Size: int64(len(content))})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

// Delete implements [Storage].
func (m *Memory) Delete(ctx context.Context, names ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, name := range names {
		if err := objectname.Check(name); err != nil {
			return &fs.PathError{Op: "delete", Path: name, Err: err}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		delete(m.objects, name)
	}
	return nil
}
