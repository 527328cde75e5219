package savepoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/storage"
)

var manifestFormat = wire.Format[manifests.Manifest]{Magic: "CAIRNSAV", Version: 2}

type box = sealed.Box[*manifests.Manifest] //nolint:unused // see Manifest

// Manifest ties the files of a savepoint together. It is opaque; checkpoint.ReadSavepoint describes one.
type Manifest struct {
	box //nolint:unused // reached through package sealed
}

// Read returns the manifest of a savepoint. The error wraps checkpoint.ErrNoState if there is none.
func Read(ctx context.Context, savepoint storage.Storage) (Manifest, error) {
	record, err := objects.ReadRecord(ctx, savepoint, objectname.SavepointManifest)
	if errors.Is(err, storage.ErrNotFound) {
		return Manifest{}, fmt.Errorf("%s is not a complete savepoint (if it is a job's location, `cairn savepoint` makes one from it): %w", savepoint.Location(), sentinel.ErrNoState)
	} else if err != nil {
		return Manifest{}, err
	}
	var manifest manifests.Manifest
	if err = manifestFormat.Decode(record, &manifest); err == nil {
		err = manifest.Validate()
	}
	if err == nil && manifest.SavepointID == "" {
		err = errors.New("it has no savepoint ID")
	}
	if err != nil {
		return Manifest{}, objects.Unreadable(objectname.SavepointManifest, err)
	}
	return sealed.In[Manifest](&manifest), nil
}

// commit writes the manifest of a savepoint whose objects are all at destination.
// It reports whether that is or may yet be there, which makes the files the user's.
func commit(ctx context.Context, destination storage.Storage, manifest *manifests.Manifest) (handedOver bool, err error) {
	if err := cmp.Or(ctx.Err(), manifest.Validate()); err != nil {
		return false, err
	}
	record, err := manifestFormat.Encode(manifest)
	if err != nil {
		return false, err
	}
	if err = objects.CreateRecord(ctx, destination, objectname.SavepointManifest, record); !errors.Is(err, storage.ErrExists) {
		return true, err
	}
	// A store that retries may have met its own first try.
	if occupant, readErr := objects.ReadRecord(ctx, destination, objectname.SavepointManifest); readErr != nil || bytes.Equal(occupant, record) {
		return true, readErr
	}
	return false, err
}
