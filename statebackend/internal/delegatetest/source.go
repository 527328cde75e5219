// Package delegatetest helps to test delegates and what is built on them.
package delegatetest

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Source copies a snapshot into memory, as a base to be restored for the given
// key groups. The snapshot may then be closed. The base's Fetch is a [*Fetcher].
func Source(tb testing.TB, snapshot statebackend.Snapshot, groups ref.Range) statebackend.BaseSource {
	tb.Helper()
	files, err := snapshot.Files(tb.Context())
	if err != nil {
		tb.Fatalf("listing a snapshot: %v", err)
	}
	fetcher := &Fetcher{Contents: map[string][]byte{}}
	base := statebackend.BaseSource{Groups: groups, Fetch: fetcher}
	for _, file := range files {
		content, err := readFile(file)
		if err != nil {
			tb.Fatalf("reading %s of a snapshot: %v", file.Name, err)
		}
		fetcher.Contents[file.Name] = content
		base.Files = append(base.Files, ref.File{
			Name:      file.Name,
			Object:    ref.Object{Name: file.Name, Size: file.Size, Checksum: xxh3.Hash(content)},
			Groups:    file.Groups,
			Immutable: file.Immutable,
		})
	}
	return base
}

func readFile(file statebackend.SnapshotFile) ([]byte, error) {
	reader, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	content := make([]byte, file.Size)
	_, err = io.ReadFull(io.NewSectionReader(reader, 0, file.Size), content)
	return content, err
}

// Fetcher serves the files of a base from memory. It checks no checksum, so
// damage to its contents reaches the delegate.
type Fetcher struct {
	// Contents holds the files by name. Change it only between restores.
	Contents map[string][]byte

	mu      sync.Mutex
	fetched []string
}

// Open implements [statebackend.Fetcher].
func (f *Fetcher) Open(ctx context.Context, file ref.File) (io.ReadCloser, error) {
	content, err := f.fetch(ctx, file)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(content)), nil
}

// Place implements [statebackend.Fetcher].
func (f *Fetcher) Place(ctx context.Context, file ref.File, path string) error {
	content, err := f.fetch(ctx, file)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

// TakeFetched returns the names of the files fetched since it was last called, sorted.
func (f *Fetcher) TakeFetched() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	fetched := f.fetched
	f.fetched = nil
	slices.Sort(fetched)
	return fetched
}

func (f *Fetcher) fetch(ctx context.Context, file ref.File) ([]byte, error) {
	content, ok := f.Contents[file.Name]
	if !ok {
		return nil, &ref.DamageError{Object: file.Object.Name, Err: os.ErrNotExist}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fetched = append(f.fetched, file.Name)
	return content, ctx.Err()
}
