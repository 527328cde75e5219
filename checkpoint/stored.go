package checkpoint

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

const (
	// HeadPrefix begins the name of every head record.
	HeadPrefix = chain.Prefix
	// SavepointManifest is the name of a savepoint's manifest, which is written last.
	SavepointManifest = objectname.SavepointManifest
)

// Manifest describes one checkpoint or savepoint of a whole job.
type Manifest struct {
	ID      ref.CheckpointID
	Lineage ref.Lineage
	// Time is when the cut was triggered.
	Time      time.Time
	KeyGroups int
	// SavepointID identifies a savepoint wherever it is moved. It is empty for a checkpoint.
	SavepointID string
}

func describe(m *manifests.Manifest) *Manifest {
	return &Manifest{ID: m.ID, Lineage: m.Lineage, Time: m.Time, KeyGroups: m.KeyGroups, SavepointID: m.SavepointID}
}

// Head describes a location as of its newest head record.
type Head struct {
	// Epoch rises whenever somebody opens the location.
	Epoch ref.Epoch
	// Checkpoints are those retained, oldest first. Some may be of earlier lineages.
	Checkpoints []*Manifest

	name   string
	latest *Manifest
}

// Name returns the name of the record's object.
func (h *Head) Name() string { return h.name }

// Latest returns the checkpoint that a restore would use, or nil if the lineage has none yet.
func (h *Head) Latest() *Manifest { return h.latest }

// ReadHead returns the newest head record without disturbing the location's owner.
// The error wraps ErrNoState if there has never been one.
func ReadHead(ctx context.Context, location storage.Storage) (*Head, error) {
	stored, err := heads.Read(ctx, location)
	if err != nil {
		return nil, err
	}
	head := &Head{Epoch: stored.Epoch, name: stored.Name()}
	for _, manifest := range stored.Checkpoints {
		described := describe(manifest)
		if head.Checkpoints = append(head.Checkpoints, described); manifest == stored.Latest() {
			head.latest = described
		}
	}
	return head, nil
}

// ReadSavepoint describes a savepoint. The error wraps ErrNoState if there is none.
func ReadSavepoint(ctx context.Context, location storage.Storage) (*Manifest, error) {
	manifest, err := savepoint.Read(ctx, location)
	if err != nil {
		return nil, err
	}
	return describe(sealed.Open(manifest)), nil
}
