package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

type start checkpoint.Start

func (s start) sources() int {
	count := 0
	for _, set := range []bool{s.Savepoint != nil, s.Checkpoint != nil, s.Empty} {
		if set {
			count++
		}
	}
	return count
}

func (s start) validate() error {
	if s.sources() > 1 {
		return errors.New("a start may set only one of Savepoint, Checkpoint and Empty")
	}
	if s.DiscardDamaged && s.sources() == 0 {
		return errors.New("DiscardDamaged needs a Checkpoint, a Savepoint or Empty, to say what replaces the damage")
	}
	return nil
}

// matches compares a savepoint by its place only, since it may be gone by now.
func (s start) matches(origin heads.Origin) bool {
	switch {
	case s.Label != origin.Label:
		return false
	case s.Savepoint != nil:
		return origin.SavepointID != "" && origin.SavepointLocation == s.Savepoint.Location()
	case s.Checkpoint != nil:
		return origin.Checkpoint != nil && *origin.Checkpoint == *s.Checkpoint
	}
	return origin.SavepointID == "" && origin.Checkpoint == nil
}

// applyStart changes head, a copy of the newest record, into the one that opens the location.
// After damage there is nothing to resume from, so the start is carried out whatever came before.
func (c Config) applyStart(ctx context.Context, head *heads.Head, damaged bool) error {
	s := start(c.Start)
	if damaged {
		head.Origins = slices.DeleteFunc(slices.Clone(head.Origins), s.matches)
	} else if s.sources() == 0 || s.OnlyIfNew && len(head.Checkpoints) > 0 {
		return nil
	}
	known := slices.ContainsFunc(head.Origins, s.matches)
	origin, lineage := heads.Origin{Checkpoint: s.Checkpoint, Label: s.Label}, ref.Lineage(rand.Text())
	switch {
	case s.Savepoint != nil:
		manifest, err := c.readStartSavepoint(ctx, known)
		if manifest == nil {
			return err
		}
		origin.SavepointID, origin.SavepointLocation = manifest.SavepointID, s.Savepoint.Location()
		same := slices.IndexFunc(head.Origins, func(o heads.Origin) bool { return o.SavepointID == origin.SavepointID && o.Label == s.Label })
		if same >= 0 {
			head.Origins = slices.Clone(head.Origins)
			head.Origins[same] = origin // it may have been moved
			return nil
		}
		if known {
			// To start from it unasked would discard the job's progress whenever a backup is renewed in place.
			return fmt.Errorf("the savepoint at %s is not the one that the job was started from; "+
				"change Start.Label to start from it, or leave Start.Savepoint out to resume", origin.SavepointLocation)
		}
		head.NextCheckpoint = max(head.NextCheckpoint, manifest.ID+1)
	case known:
		return nil
	case s.Checkpoint != nil:
		manifest, err := head.Find(*s.Checkpoint)
		if err != nil {
			return err
		}
		// Its objects are here already, so the new lineage has its own checkpoint at once.
		again := *manifest
		again.ID, again.Lineage = head.NextCheckpoint, lineage
		*head = head.With(&again, len(head.Checkpoints)+1)
	}
	head.Lineage, head.Origins = lineage, append(slices.Clip(head.Origins), origin)
	return nil
}

// readStartSavepoint returns neither a manifest nor an error for a place that
// the job has been started from, and that is now empty or out of reach.
func (c Config) readStartSavepoint(ctx context.Context, known bool) (*manifests.Manifest, error) {
	manifest, err := readSavepoint(ctx, c.Start.Savepoint)
	if !known {
		return manifest, err
	}
	// A directory that has been replaced since the store was made is readable only through a new one.
	if isOutOfReach(err) && c.OpenLocation != nil {
		if source, openErr := c.OpenLocation(ctx, c.Start.Savepoint.Location()); openErr == nil {
			manifest, err = readSavepoint(ctx, source)
		}
	}
	switch {
	case isOutOfReach(err) && ctx.Err() == nil:
		c.Logger.Warn("resuming without a look at Start.Savepoint, which the job has been started from before", "error", err)
	case !errors.Is(err, checkpoint.ErrNoState):
		return manifest, err
	}
	return nil, nil
}

// isOutOfReach reports whether an error leaves it open what a savepoint's place holds.
func isOutOfReach(err error) bool {
	_, damaged := errors.AsType[*ref.DamageError](err)
	return err != nil && !damaged && !errors.Is(err, checkpoint.ErrNoState) && !errors.Is(err, ref.ErrNewerFormat)
}

// findSavepoint opens the source of an import, which nothing else may stand in for.
func (c Config) findSavepoint(ctx context.Context, origin heads.Origin) (source storage.Storage, manifest *manifests.Manifest, err error) {
	switch {
	case c.Start.Savepoint != nil && c.Start.Savepoint.Location() == origin.SavepointLocation:
		source = c.Start.Savepoint
	case c.OpenLocation != nil:
		source, err = c.OpenLocation(ctx, origin.SavepointLocation)
	default:
		err = errors.New("give it as Start.Savepoint")
	}
	if err == nil {
		manifest, err = readSavepoint(ctx, source)
	}
	if err == nil && manifest.SavepointID != origin.SavepointID {
		err = errors.New("another savepoint is there now; change Start.Label to start from that one")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the job was started from the savepoint at %s and has no copy of it yet: %w", origin.SavepointLocation, err)
	}
	return source, manifest, nil
}

func readSavepoint(ctx context.Context, source storage.Storage) (*manifests.Manifest, error) {
	manifest, err := savepoint.Read(ctx, source)
	return sealed.Open(manifest), err
}
