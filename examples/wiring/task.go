package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/storage"
)

var (
	provider = lsm.New()
	groups   = ref.Range{End: 128}
	attempt  = ref.Attempt{Epoch: 1, Number: 1}
	counts   = statebackend.StateIDOf("counts", statebackend.Point)
)

// task is one task's keyed state, and the least that a coordinator must do for it.
type task struct {
	delegate     statebackend.Delegate
	backend      *changelog.Backend
	materializer *materializer.Materializer
	materialized chan materializer.Result
	holder       *registry.Holder

	storage   storage.Storage
	registry  *registry.Registry
	collector *registry.Collector
	// latest is the objects of the one retained checkpoint, whose ID is checkpoints.
	latest      []ref.Object
	checkpoints ref.CheckpointID
}

func openTask(ctx context.Context, dir string) (t *task, err error) {
	t = &task{storage: storage.NewMemory(), registry: registry.New(attempt.Epoch), materialized: make(chan materializer.Result, 1)}

	// The holder uploads and holds objects. The registry learns what it has let go, and the collector deletes that.
	restored := ref.Part{}.Objects()
	t.holder = registry.NewHolder(t.storage, attempt, restored)
	t.registry.StartAttempt(attempt, restored)
	t.collector = registry.NewCollector(t.storage, t.registry, new(sync.Mutex))

	budget := statebackend.NewBudget(64 << 20)
	t.delegate, err = provider.Open(ctx, statebackend.Config{Dir: dir, Groups: groups, Budget: budget})
	if err != nil {
		return nil, err
	}
	t.backend, err = changelog.Open(ctx, changelog.Config{
		Delegate: t.delegate, Groups: groups, Storage: t.storage, Objects: t.holder, Budget: budget,
		OnSeal: func() { t.materializer.Wake() },
	})
	if err != nil {
		return nil, errors.Join(err, t.delegate.Close())
	}
	t.materializer, err = materializer.Start(materializer.Config{
		Backend: t.backend, Objects: t.holder, Format: provider.Format(),
		// This must not block. It does not, since each run's result is read before the next is asked for.
		OnResult: func(result materializer.Result) { t.materialized <- result },
	})
	if err != nil {
		return nil, errors.Join(err, t.backend.Close(), t.delegate.Close())
	}
	return t, nil
}

func (t *task) close() error {
	t.materializer.Close()
	return errors.Join(t.backend.Close(), t.delegate.Close())
}

func (t *task) writeAndCheckpoint(ctx context.Context) error {
	for i := range 100 {
		word := fmt.Appendf(nil, "word-%d", i)
		key := statebackend.AppendKey(nil, statebackend.KeyGroup(word, groups.Len()), counts, word, nil)
		if err := t.backend.Put(key, fmt.Append(nil, t.checkpoints)); err != nil {
			return err
		}
	}
	return t.checkpoint(ctx)
}

func (t *task) checkpoint(ctx context.Context) error {
	id := t.checkpoints + 1
	t.registry.Begin(id)

	// The task cuts, and tells its ledger which base the cut names.
	holdings := t.holder.Holdings()
	cut, err := t.backend.Cut()
	if err != nil {
		return err
	}
	t.materializer.Cut(id, cut)
	parts, err := cut.Wait(ctx)
	if err != nil {
		return err
	}

	// The coordinator takes the acknowledgement.
	var objects []ref.Object
	for _, part := range parts {
		objects = slices.AppendSeq(objects, part.Objects())
	}
	t.registry.Name(id, slices.Values(objects))
	t.registry.Seal(id)
	t.registry.Release(attempt, id, holdings)

	// It would now commit a manifest of the parts. Only then may the checkpoint before this one go.
	t.registry.Drop(t.checkpoints)
	t.latest, t.checkpoints = objects, id
	t.materializer.Completed(id)
	return t.collector.Sweep(ctx)
}

func (t *task) materialize(ctx context.Context) error {
	if err := t.materializer.Materialize(ctx); err != nil {
		return err
	}
	return (<-t.materialized).Err
}

func (t *task) startSavepoint(ctx context.Context, destination storage.Storage) (*savepoint.Savepoint, error) {
	if _, err := t.backend.Cut(); err != nil {
		return nil, err
	}
	return savepoint.Start(ctx, savepoint.Config{
		Backend: t.backend, Materializer: t.materializer, Format: provider.Format(), Groups: groups,
		Destination: destination, Prefix: "savepoint-",
	})
}
