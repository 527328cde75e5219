package savepoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/storage"
)

// Options says how to take a savepoint. The zero value takes a native one and carries on.
type Options struct {
	// Canonical writes a format that either delegate can restore. It is slower to write and to restore.
	// The share of a task that has finished is copied as it is stored, so it may need the same delegate.
	Canonical bool
	// Stop also completes an ordinary checkpoint at the same cut, after which the job takes no more.
	Stop bool
	// Timeout defaults to that of checkpoints.
	Timeout time.Duration
}

// fileName matches a name that begins with an ID from Reserve.
var fileName = regexp.MustCompile(`^[A-Z2-7]{26,}-\d`)

// IsFile reports whether an object is named as those of a savepoint are, apart from its manifest.
func IsFile(name string) bool { return fileName.MatchString(name) }

// Reserve checks that destination is empty, and returns an ID for a savepoint
// there. Begin the name of each of its files with the ID and a hyphen.
func Reserve(ctx context.Context, destination storage.Storage) (id string, err error) {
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

// Complete ends the savepoint of a running job. It copies the state of finished tasks,
// which took no part, from the job's location, and then writes the manifest. handedOver
// says that the manifest is or may yet be there; otherwise the files should be deleted.
func Complete(ctx context.Context, manifest Manifest, location, destination storage.Storage) (handedOver bool, err error) {
	shares := sealed.Open(manifest)
	if shares == nil {
		return false, errNoManifest
	}
	put := objects.Numbered(destination, shares.SavepointID+"-finished-")
	whole, err := shares.Copy(ctx, location, put, func(t manifests.TaskState) bool { return t.Finished })
	if err != nil {
		return false, err
	}
	return commit(ctx, destination, whole)
}
