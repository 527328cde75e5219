package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/storage"
)

// SavepointManifest is the name of a savepoint's manifest, which is written last.
const SavepointManifest = "manifest"

var savepointFormat = wire.Format[Manifest]{Magic: "CAIRNSAV", Version: 2}

// SavepointOptions says how to take a savepoint. The zero value takes a native one and carries on.
type SavepointOptions struct {
	// Canonical writes a format that either delegate can restore. It is slower to write and to restore.
	// The share of a task that has finished is copied as it is stored, so it may need the same delegate.
	Canonical bool
	// Stop also completes an ordinary checkpoint at the same cut, after which the job takes no more.
	Stop bool
	// Timeout defaults to that of checkpoints.
	Timeout time.Duration
}

// ReadSavepoint returns the manifest of a savepoint. The error wraps ErrNoState if there is none.
func ReadSavepoint(ctx context.Context, savepoint storage.Storage) (*Manifest, error) {
	record, err := objects.ReadRecord(ctx, savepoint, SavepointManifest)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, fmt.Errorf("%s is not a complete savepoint (if it is a job's location, `cairn savepoint` makes one from it): %w", savepoint.Location(), ErrNoState)
	} else if err != nil {
		return nil, err
	}
	var manifest Manifest
	if err = savepointFormat.Decode(record, &manifest); err == nil {
		err = manifest.validate()
	}
	if err == nil && manifest.SavepointID == "" {
		err = errors.New("it has no savepoint ID")
	}
	if err != nil {
		return nil, objects.Unreadable(SavepointManifest, err)
	}
	return &manifest, nil
}

// NewSavepoint checks that destination is empty, and returns an ID for a savepoint
// there. Begin the name of each of its files with the ID and a hyphen.
func NewSavepoint(ctx context.Context, destination storage.Storage) (id string, err error) {
	if destination == nil {
		return "", errors.New("a savepoint needs a destination")
	}
	entries, err := destination.List(ctx, "")
	if err != nil {
		return "", fmt.Errorf("savepoint destination %s: %w", destination.Location(), err)
	}
	if len(entries) > 0 {
		return "", fmt.Errorf("savepoint destination %s is not empty (it holds %s): %w", destination.Location(), entries[0].Name, storage.ErrExists)
	}
	return rand.Text(), nil
}

// CommitSavepoint writes the manifest of a savepoint whose objects are all at
// destination. If the error wraps storage.ErrExists, another savepoint got there
// first; after any other the manifest may yet appear.
func CommitSavepoint(ctx context.Context, destination storage.Storage, manifest *Manifest) error {
	if err := manifest.validate(); err != nil {
		return err
	}
	record, err := savepointFormat.Encode(manifest)
	if err != nil {
		return err
	}
	err = objects.CreateRecord(ctx, destination, SavepointManifest, record)
	if errors.Is(err, storage.ErrExists) {
		if occupant, readErr := objects.ReadRecord(ctx, destination, SavepointManifest); readErr != nil || bytes.Equal(occupant, record) {
			return readErr
		}
	}
	return err
}

// CopyAsSavepoint makes a self-contained savepoint at an empty destination from a
// manifest whose objects are in source. After an error, files may be left there.
func CopyAsSavepoint(ctx context.Context, manifest *Manifest, source, destination storage.Storage) (*Manifest, error) {
	id, err := NewSavepoint(ctx, destination)
	if err != nil {
		return nil, err
	}
	copied, err := manifest.copy(ctx, source, objects.Numbered(destination, id+"-"), everyTask)
	if err != nil {
		return nil, err
	}
	copied.SavepointID = id
	return copied, CommitSavepoint(ctx, destination, copied)
}
