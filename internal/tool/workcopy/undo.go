package workcopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/storage"
)

// undoTimeout limits the clean-up, which must also run after a cancellation.
const undoTimeout = time.Minute

// WriteOrUndo lets write make a savepoint at destination, and deletes its files if
// it fails. They stay only if the manifest may yet appear, which makes them a whole savepoint.
func WriteOrUndo(ctx context.Context, destination storage.Storage, write func(storage.Storage) (*checkpoint.Manifest, error)) (*checkpoint.Manifest, error) {
	if destination == nil {
		return nil, errors.New("a savepoint needs a destination")
	}
	recorded := &recorder{Storage: destination}
	manifest, err := write(recorded)
	switch {
	case err == nil:
		return manifest, nil
	case recorded.committing && !errors.Is(err, storage.ErrExists):
		return nil, fmt.Errorf("%w; the outcome is unknown: the savepoint is whole if its manifest is there, and otherwise its files can be deleted", err)
	case len(recorded.names) == 0:
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if undoErr := destination.Delete(ctx, recorded.names...); undoErr != nil {
		return nil, errors.Join(err, fmt.Errorf("files of the unfinished savepoint are left in %s: %w", destination.Location(), undoErr))
	}
	return nil, err
}

// recorder notes what is created through it. A savepoint's names are its own, but for the manifest.
type recorder struct {
	storage.Storage

	mu         sync.Mutex
	names      []string
	committing bool
}

func (r *recorder) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	r.mu.Lock()
	if name == checkpoint.SavepointManifest {
		r.committing = true
	} else {
		r.names = append(r.names, name)
	}
	r.mu.Unlock()
	return r.Storage.Create(ctx, name, data, size)
}
