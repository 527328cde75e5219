package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/storage"
)

// maxHeadRaces bounds how often an opener starts over because a live owner moved on.
const maxHeadRaces = 1000

// opening is a location that has been taken over, or is about to be.
type opening struct {
	// previous is the newest head. It is nil in a new location, and in one that has damage.
	previous *heads.Head
	damage   *heads.Damage

	head      heads.Head
	keyGroups int
	// importing is the savepoint to copy from source, if there is one.
	importing *manifests.Manifest
	source    storage.Storage
}

// takeOver makes the caller the location's owner. Options that do not fit the
// stored state are refused first, so that they never fence a running job.
func takeOver(ctx context.Context, config Config) (*opening, error) {
	reader := heads.NewReader(config.Storage)
	for range maxHeadRaces {
		o, err := prepareOpening(ctx, config, reader)
		if err != nil {
			return nil, err
		}
		claim, result := o.claim(ctx, config.Storage)
		if result.Outcome == heads.Fenced {
			continue // the former owner committed meanwhile, so there is a newer checkpoint to restore
		}
		if result.Err != nil {
			return nil, result.Err
		}
		if err := checkConditionalCreate(ctx, config.Storage, *claim); err != nil {
			return nil, err
		}
		// A damaged record stays for as long as it is the predecessor of the newest.
		if claim.Stored(result.Link); claim != &o.head || o.damage != nil {
			if err := o.commitAfter(ctx, config.Storage, result.Link); err != nil {
				return nil, err
			}
		}
		return o, o.importSavepoint(ctx, config)
	}
	return nil, fmt.Errorf("%w: lost %d races for the head record of %s", checkpoint.ErrFenced, maxHeadRaces, config.Storage.Location())
}

func prepareOpening(ctx context.Context, config Config, reader *heads.Reader) (o *opening, err error) {
	o = &opening{head: heads.Head{Lineage: ref.Lineage(rand.Text()), NextCheckpoint: 1}}
	switch o.previous, err = reader.Newest(ctx); {
	case err == nil:
		o.head = *o.previous
		o.head.Follow(o.previous.Link)
	case errors.Is(err, checkpoint.ErrNoState):
		if err := refuseSavepoint(ctx, config.Storage); err != nil {
			return nil, err
		}
		o.head.Follow(chain.Link{})
	case config.Start.DiscardDamaged && errors.As(err, &o.damage):
		if config.Start.Checkpoint != nil {
			o.head = *o.damage.Salvaged
		}
		o.head.Follow(o.damage.End)
	default:
		return nil, err
	}
	o.head.Epoch, o.head.Token = ref.Epoch(o.head.Number), rand.Text()

	whole := o.head.HasWholeShelf()
	if err := config.applyStart(ctx, &o.head, o.damage != nil); err != nil {
		return nil, err
	}
	if !whole {
		for _, damage := range o.head.Damaged {
			config.Logger.Warn("a damaged record is given up, with the checkpoint in it", "error", damage)
		}
		o.head.Reshelve()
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

func refuseSavepoint(ctx context.Context, store storage.Storage) error {
	_, err := objects.ReadRange(ctx, store, objectname.SavepointManifest, 0, 1)
	if err == nil {
		return fmt.Errorf("%s holds a savepoint; give it as Start.Savepoint, and the job a location of its own", store.Location())
	} else if errors.Is(err, storage.ErrNotFound) {
		return nil
	}
	return err
}

// claim commits the record that fences the former owner, which is o.head if it can be.
func (o *opening) claim(ctx context.Context, store storage.Storage) (*heads.Head, heads.Result) {
	records, claim := heads.Chain(store), &o.head
	if o.previous != nil && !o.previous.IsVersion1() {
		// Until the former owner is fenced, the shelf is its own, and may yet get other checkpoints.
		if o.head.NeedsShelving() {
			claim = new(*o.previous)
			claim.Follow(o.previous.Link)
			claim.Epoch, claim.Token = o.head.Epoch, o.head.Token
		}
		return claim, heads.Commit(ctx, store, claim)
	}

	var err error
	if o.previous != nil {
		err = records.BarFirstRelease(ctx)
	} else if o.damage != nil && o.damage.Lost {
		err = records.Resume(ctx, o.damage.End.Number)
	}
	if err != nil {
		return nil, heads.Failed(err)
	}
	result := heads.Commit(ctx, store, claim)
	if result.Outcome == heads.Committed {
		if err := records.CheckListed(ctx, claim.Number); err != nil {
			return nil, heads.Failed(err)
		}
	}
	return claim, result
}

// commitAfter commits o.head as a further record of the owner's.
func (o *opening) commitAfter(ctx context.Context, store storage.Storage, link chain.Link) error {
	o.head.Follow(link)
	result := heads.Commit(ctx, store, &o.head)
	o.head.Stored(result.Link)
	return result.Err
}

// checkConditionalCreate refuses a store on which fencing would not work. If it
// overwrites the committed head, it does so with a record that means the same.
func checkConditionalCreate(ctx context.Context, store storage.Storage, head heads.Head) error {
	head.Try++
	record, err := head.Encode()
	if err != nil {
		return err
	}
	if err = objects.CreateRecord(ctx, store, head.Name(), record); errors.Is(err, storage.ErrExists) {
		return nil
	} else if err != nil {
		return err
	}
	// The name is also free again if a successor has deleted the record already.
	if newest, err := heads.Chain(store).Newest(ctx, head.Number); err != nil || newest.Number != head.Number {
		return cmp.Or(err, fmt.Errorf("%w: it wrote %s in %s", checkpoint.ErrFenced, chain.Name(newest.Number), store.Location()))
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
	self := ref.Attempt{Epoch: o.head.Epoch}
	holder := registry.NewHolder(config.Storage, self, manifests.TaskState{}.Objects())
	drained, err := receipts.List(ctx, o.source)
	if err != nil { // reading a savepoint takes no right to list it
		config.Logger.Warn("the savepoint was not listed, so sinks will ask their targets about its output", "error", err)
	}
	manifest, err := o.importing.Copy(ctx, o.source, holder.Put, manifests.EveryTask)
	if err == nil {
		err = receipts.Carry(ctx, drained, config.Storage, self, o.head.NextCheckpoint)
	}
	if err != nil {
		return fmt.Errorf("copy the savepoint at %s: %w", o.source.Location(), err)
	}
	manifest.ID, manifest.Lineage, manifest.SavepointID = o.head.NextCheckpoint, o.head.Lineage, ""
	// The copy may turn out not to restore, so it pushes no checkpoint out. The job's first one does.
	o.head = o.head.With(manifest, len(o.head.Checkpoints)+1)
	return o.commitAfter(ctx, config.Storage, o.head.Link)
}
