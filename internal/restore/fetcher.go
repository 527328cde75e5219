package restore

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/pageflush"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Fetcher is a statebackend.Fetcher that prefers local tables to downloads.
type Fetcher struct {
	Storage storage.Storage
	// Dir may be nil, and then everything is downloaded.
	Dir *Dir
	// Sound, if not nil, has the local tables that need no check, as keys of type ref.Object.
	// The fetcher adds those that it checks or downloads, and keeps all of them in Dir.
	Sound *sync.Map
	// Paced holds downloads to the disk's speed. That is slower, but leaves no
	// backlog for the sync of a checkpoint or a promotion to wait behind.
	Paced bool
	// Reused counts the bytes that needed no download.
	Reused atomic.Int64
}

// Open implements statebackend.Fetcher.
func (f *Fetcher) Open(ctx context.Context, file ref.File) (io.ReadCloser, error) {
	return objects.Open(ctx, f.Storage, file.Object)
}

// Place implements statebackend.Fetcher.
func (f *Fetcher) Place(ctx context.Context, file ref.File, path string) error {
	shareable := f.Dir != nil && file.Immutable
	if shareable && f.Dir.link(file.Object, path, f.isSound(file.Object)) {
		f.noteSound(file.Object, path)
		f.Reused.Add(file.Object.Size)
		return nil
	}
	local, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(f.download(ctx, file.Object, local), local.Close()); err != nil {
		return err
	}
	if shareable {
		f.Dir.add(path, file.Object)
		f.noteSound(file.Object, path)
	}
	return nil
}

func (f *Fetcher) download(ctx context.Context, object ref.Object, local *os.File) error {
	if !f.Paced {
		return objects.Download(ctx, f.Storage, object, local)
	}
	if err := objects.Download(ctx, f.Storage, object, pageflush.NewWriter(local)); err != nil {
		return err
	}
	return local.Sync()
}

func (f *Fetcher) isSound(object ref.Object) (sound bool) {
	if f.Sound != nil {
		_, sound = f.Sound.Load(object)
	}
	return sound
}

func (f *Fetcher) noteSound(object ref.Object, path string) {
	if f.Sound != nil {
		_ = os.Link(path, f.Dir.tablePath(object)) // Without the link, it is downloaded again.
		f.Sound.Store(object, nil)
	}
}
