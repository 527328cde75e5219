package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/internal/objects"
	"github.com/cairn-state/cairn/internal/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// SavepointManifest is the name of a savepoint's manifest, which is written last.
const SavepointManifest = "manifest"

// maxBytesInCopy bounds the objects that a copy holds in memory at once.
const maxBytesInCopy = 64 << 20

var savepointFormat = wire.Format[Manifest]{Magic: "CAIRNSAV", Version: 1}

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
	record, err := readRecord(ctx, savepoint, SavepointManifest)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, fmt.Errorf("%s is not a complete savepoint: %w", savepoint.Location(), ErrNoState)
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
		return nil, unreadable(SavepointManifest, err)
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
	err = createRecord(ctx, destination, SavepointManifest, record)
	if errors.Is(err, storage.ErrExists) {
		if occupant, readErr := readRecord(ctx, destination, SavepointManifest); readErr != nil || bytes.Equal(occupant, record) {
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

func everyTask(TaskState) bool { return true }

// copy stores the objects of the chosen tasks again, and returns a manifest that names the copies.
func (m *Manifest) copy(ctx context.Context, source storage.Storage, put objects.PutFunc, chosen func(TaskState) bool) (*Manifest, error) {
	originals := map[string]ref.Object{}
	m.mapObjects(chosen, func(object ref.Object) ref.Object {
		originals[object.Name] = object
		return object
	})

	var mu sync.Mutex
	copies := map[string]ref.Object{}
	memory := semaphore.NewWeighted(maxBytesInCopy)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloadsAtOnce)
	for _, original := range originals {
		group.Go(func() error {
			weight := min(original.Size, maxBytesInCopy)
			if err := memory.Acquire(ctx, weight); err != nil {
				return err
			}
			defer memory.Release(weight)
			content := bytes.NewBuffer(make([]byte, 0, weight))
			if err := objects.Download(ctx, source, original, content); err != nil {
				return err
			}
			copied, err := put(ctx, bytes.NewReader(content.Bytes()), original.Size)
			mu.Lock()
			defer mu.Unlock()
			copies[original.Name] = copied
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return m.mapObjects(chosen, func(object ref.Object) ref.Object { return copies[object.Name] }), nil
}

// mapObjects returns a copy of the manifest with the objects of the chosen tasks replaced.
func (m Manifest) mapObjects(chosen func(TaskState) bool, replace func(ref.Object) ref.Object) *Manifest {
	m.Operators = slices.Clone(m.Operators)
	for o := range m.Operators {
		tasks := slices.Clone(m.Operators[o].Tasks)
		m.Operators[o].Tasks = tasks
		for t, task := range tasks {
			if !chosen(task) {
				continue
			}
			tasks[t].Parts = make([]ref.Part, len(task.Parts))
			for p, part := range task.Parts {
				tasks[t].Parts[p] = mapPart(part, replace)
			}
			if task.Spilled != nil {
				tasks[t].Spilled = new(replace(*task.Spilled))
			}
		}
	}
	return &m
}

func mapPart(part ref.Part, replace func(ref.Object) ref.Object) ref.Part {
	if part.Base != nil {
		part.Base = new(*part.Base)
		part.Base.Files = slices.Clone(part.Base.Files)
		for i, file := range part.Base.Files {
			part.Base.Files[i].Object = replace(file.Object)
		}
	}
	part.Log = slices.Clone(part.Log)
	for i, segment := range part.Log {
		part.Log[i].Object = replace(segment.Object)
	}
	return part
}
