package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/storage"
)

// opening is a location that has been taken over, or is about to be.
type opening struct {
	head      Head
	keyGroups int
	// superseded names the head records below head.
	superseded []string
	// importing is the savepoint to copy from source, if there is one.
	importing *Manifest
	source    storage.Storage
}

// takeOver makes the caller the location's owner. Options that do not fit the
// stored state are refused first, so that they never fence a running job.
func takeOver(ctx context.Context, config Config) (*opening, error) {
	for range maxHeadRaces {
		o, err := prepareOpening(ctx, config)
		if err != nil {
			return nil, err
		}
		result := commitHead(ctx, config.Storage, &o.head)
		if result.outcome == headFenced {
			continue // the former owner committed meanwhile, so there is a newer checkpoint to restore
		}
		if result.err != nil {
			return nil, result.err
		}
		o.superseded = result.superseded
		if err := checkConditionalCreate(ctx, config.Storage, &o.head); err != nil {
			return nil, err
		}
		return o, o.importSavepoint(ctx, config)
	}
	return nil, fmt.Errorf("%w: lost %d races for the head record of %s", ErrFenced, maxHeadRaces, config.Storage.Location())
}

func prepareOpening(ctx context.Context, config Config) (*opening, error) {
	previous, number, err := readNewestHead(ctx, config.Storage)
	if errors.Is(err, ErrNoState) {
		previous, number, err = inspectHeadless(ctx, config.Storage)
	}
	if _, damaged := errors.AsType[*ref.DamageError](err); err != nil && (!damaged || !config.Start.DiscardDamaged) {
		return nil, err
	}
	o := &opening{head: Head{Lineage: ref.Lineage(rand.Text()), NextCheckpoint: 1}}
	if previous != nil {
		o.head = *previous
	}
	o.head.Number, o.head.Epoch, o.head.Token = number+1, ref.Epoch(number+1), rand.Text()
	if err := config.Start.apply(ctx, &o.head); err != nil {
		return nil, err
	}
	restored := o.head.Latest()
	if origin, importing := o.head.Importing(); importing {
		if o.source, o.importing, err = config.findSavepoint(ctx, origin); err != nil {
			return nil, err
		}
		restored = o.importing
	}
	o.keyGroups, err = config.fit(restored)
	return o, err
}

// inspectHeadless tells a new location from a savepoint, and from one that has
// lost its head. For the last it returns a number that no epoch there has reached.
func inspectHeadless(ctx context.Context, store storage.Storage) (*Head, uint64, error) {
	if _, err := readRecord(ctx, store, SavepointManifest); err == nil {
		return nil, 0, fmt.Errorf("%s holds a savepoint; give it as Start.Savepoint, and the job a location of its own", store.Location())
	} else if !errors.Is(err, storage.ErrNotFound) {
		return nil, 0, err
	}
	entries, err := store.List(ctx, registry.Prefix)
	if err != nil {
		return nil, 0, fmt.Errorf("list %s: %w", store.Location(), err)
	}
	var highest ref.Epoch
	for _, entry := range entries {
		if writer, ours := registry.Writer(entry.Name); ours {
			highest = max(highest, writer.Epoch)
		}
	}
	if highest == 0 {
		return nil, 0, nil
	}
	// Another opener may have come and begun to write since the heads were listed.
	if head, number, err := readNewestHead(ctx, store); !errors.Is(err, ErrNoState) {
		return head, number, err
	}
	return nil, uint64(highest), &ref.DamageError{Object: HeadPrefix, Err: fmt.Errorf("%s holds data but no head record", store.Location())}
}

// checkConditionalCreate refuses a store on which fencing would not work.
func checkConditionalCreate(ctx context.Context, store storage.Storage, head *Head) error {
	record, err := headFormat.Encode(head)
	if err != nil {
		return err
	}
	if err = createRecord(ctx, store, head.Name(), record); errors.Is(err, storage.ErrExists) {
		return nil
	} else if err != nil {
		return err
	}
	// The name is also free again if a successor has deleted the record already.
	if newest, _, err := readNewestHead(ctx, store); err != nil {
		return err
	} else if newest.Token != head.Token {
		return fencedAt(store, newest.Number).err
	}
	return fmt.Errorf("%s overwrote an existing object (an S3 server must honour If-None-Match), so it cannot keep two owners apart: %w",
		store.Location(), errors.ErrUnsupported)
}

// importSavepoint copies the lineage's source in and commits it as a checkpoint,
// so that tasks and failovers never depend on files that are the user's.
func (o *opening) importSavepoint(ctx context.Context, config Config) error {
	if o.importing == nil {
		return nil
	}
	// Tasks are numbered from 1, so the coordinator's own attempt has ended before any of theirs starts.
	holder := registry.NewHolder(config.Storage, ref.Attempt{Epoch: o.head.Epoch}, TaskState{}.Objects())
	manifest, err := o.importing.copy(ctx, o.source, holder.Put, everyTask)
	if err != nil {
		return fmt.Errorf("copy the savepoint at %s: %w", o.source.Location(), err)
	}
	manifest.ID, manifest.Lineage, manifest.SavepointID = o.head.NextCheckpoint, o.head.Lineage, ""
	// The copy may turn out not to restore, so it pushes no checkpoint out. The job's first one does.
	o.head = o.head.with(manifest, len(o.head.Checkpoints)+1)
	o.head.Number++
	result := commitHead(ctx, config.Storage, &o.head)
	o.superseded = result.superseded
	return result.err
}
