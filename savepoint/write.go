package savepoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// undoTimeout limits the clean-up, which must also run after a cancellation.
const undoTimeout = time.Minute

var errNoManifest = errors.New("the manifest is empty")

// PutFunc stores one more file of a savepoint. Any goroutine may call it.
type PutFunc = func(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error)

// Copy makes a savepoint at an empty destination from a manifest whose objects are in source, as [Write] does.
// It also copies the source's record of which output has been drained.
func Copy(ctx context.Context, manifest Manifest, source, destination storage.Storage) (Manifest, error) {
	if sealed.Open(manifest) == nil {
		return Manifest{}, errNoManifest
	}
	return writeFiles(ctx, destination, func(files storage.Storage, put PutFunc) (Manifest, error) {
		drained, err := receipts.List(ctx, source)
		if err != nil {
			return Manifest{}, err
		}
		copied, err := sealed.Open(manifest).Copy(ctx, source, put, manifests.EveryTask)
		if err == nil {
			err = receipts.Carry(ctx, drained, files, ref.Attempt{}, copied.ID)
		}
		return sealed.In[Manifest](copied), err
	})
}

// Write makes a savepoint at an empty destination from the files that fill stores, and returns
// its manifest, which has a new identity. After a failure it deletes the files. They stay only
// if the manifest may yet appear, which makes them a whole savepoint.
func Write(ctx context.Context, destination storage.Storage, fill func(PutFunc) (Manifest, error)) (Manifest, error) {
	return writeFiles(ctx, destination, func(_ storage.Storage, put PutFunc) (Manifest, error) { return fill(put) })
}

// writeFiles also lets fill name files itself, which a failure deletes with the rest.
func writeFiles(ctx context.Context, destination storage.Storage, fill func(storage.Storage, PutFunc) (Manifest, error)) (Manifest, error) {
	id, err := Reserve(ctx, destination)
	if err != nil {
		return Manifest{}, err
	}
	files := &recorder{Storage: destination}
	filled, err := fill(files, objects.Numbered(files, id+"-"))
	if err == nil && sealed.Open(filled) == nil {
		err = errNoManifest
	}
	if err != nil {
		return Manifest{}, files.undo(ctx, err)
	}
	manifest := *sealed.Open(filled)
	manifest.SavepointID = id
	switch handedOver, err := commit(ctx, destination, &manifest); {
	case err == nil:
		return sealed.In[Manifest](&manifest), nil
	case handedOver:
		return Manifest{}, fmt.Errorf("%w; the outcome is unknown: the savepoint is whole if its manifest is there, and otherwise its files can be deleted", err)
	default:
		return Manifest{}, files.undo(ctx, err)
	}
}

// recorder notes what is created through it.
type recorder struct {
	storage.Storage

	mu    sync.Mutex
	names []string
}

func (r *recorder) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	r.mu.Lock()
	r.names = append(r.names, name)
	r.mu.Unlock()
	return r.Storage.Create(ctx, name, data, size)
}

// undo deletes the files, and returns cause with whatever else has gone wrong.
func (r *recorder) undo(ctx context.Context, cause error) error {
	if len(r.names) == 0 {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if err := r.Delete(ctx, r.names...); err != nil {
		return errors.Join(cause, fmt.Errorf("files of the unfinished savepoint are left in %s: %w", r.Location(), err))
	}
	return cause
}
