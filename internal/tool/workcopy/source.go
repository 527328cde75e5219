package workcopy

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

// maxAttempts bounds how often a reader follows a job to a newer checkpoint.
const maxAttempts = 10

// OpenSource returns the head of a job's location. For a savepoint it returns a head
// that retains nothing else; its manifest has a SavepointID. If the newest head record is
// damaged, it returns what can be salvaged, and Damaged says why there is no Latest.
// A Kafka group's location gives a *GroupError.
func OpenSource(ctx context.Context, store storage.Storage) (*heads.Head, error) {
	if store == nil {
		return nil, errors.New("there is no location to read")
	}
	saved, err := savepoint.Read(ctx, store)
	if errors.Is(err, checkpoint.ErrNoState) {
		head, err := heads.NewReader(store).NewestOrSalvaged(ctx)
		if errors.Is(err, checkpoint.ErrNoState) {
			err = explainNoState(ctx, store, err)
		}
		return head, err
	} else if err != nil {
		return nil, err
	}
	manifest := sealed.Open(saved)
	return &heads.Head{Lineage: manifest.Lineage, Checkpoints: []*manifests.Manifest{manifest}}, nil
}

// ReadSource calls read with the manifest of a checkpoint, or of the latest if id is nil.
// If read fails because retention has deleted an object meanwhile, the error wraps
// checkpoint.ErrExpired; but if id is nil, read is first tried again on newer ones.
func ReadSource(ctx context.Context, store storage.Storage, id *ref.CheckpointID, read func(*manifests.Manifest) error) error {
	head, err := OpenSource(ctx, store)
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		manifest, err := choose(head, id)
		if err != nil {
			return fmt.Errorf("%s: %w", store.Location(), err)
		}
		failure := read(manifest)
		damage, damaged := errors.AsType[*ref.DamageError](failure)
		if manifest.SavepointID != "" || !damaged && !errors.Is(failure, storage.ErrNotFound) {
			return failure
		}
		if head, err = heads.NewReader(store).NewestOrSalvaged(ctx); err != nil {
			// Without the head, the failure must not pass for damage.
			return fmt.Errorf("cannot tell whether checkpoint %d has expired (%s): %w", manifest.ID, failure.Error(), err)
		}
		_, expired := head.Find(manifest.ID)
		if !errors.Is(expired, checkpoint.ErrExpired) || damaged && needs(head, damage.Object) {
			return failure
		}
		if id != nil || attempt == maxAttempts {
			return fmt.Errorf("the job moved on during the read (retain more checkpoints, or read a savepoint): %w", expired)
		}
	}
}

func choose(head *heads.Head, id *ref.CheckpointID) (*manifests.Manifest, error) {
	if id != nil {
		return head.Find(*id)
	}
	if latest := head.Latest(); latest != nil {
		return latest, nil
	}
	if head.IsSalvaged() {
		return nil, fmt.Errorf("%w; the checkpoints %v can still be read by their IDs", head.Damaged[0], head.Retained())
	}
	if origin, importing := head.Importing(); importing {
		return nil, fmt.Errorf("%w yet: the job is starting from the savepoint at %s", checkpoint.ErrNoState, origin.SavepointLocation)
	}
	return nil, fmt.Errorf("%w yet: the job has not completed a checkpoint", checkpoint.ErrNoState)
}

func needs(head *heads.Head, name string) bool {
	for _, manifest := range head.Checkpoints {
		for object := range manifest.Objects() {
			if object.Name == name {
				return true
			}
		}
	}
	return false
}
