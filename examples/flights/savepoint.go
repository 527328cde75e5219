package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

// savepointFile matches the names in a savepoint: its random ID, and then numbers.
var savepointFile = regexp.MustCompile(`^[A-Z2-7]{26}(-[0-9]+)+$`)

// savepointPlan is the savepoint that the flags ask for.
type savepointPlan struct {
	store    *cairn.Store
	progress *demo.Progress
	// row is 0 if there is to be none.
	row int64
	// destination is nil if this run has none to take.
	destination storage.Storage
	// materializations is their number when the savepoint completed.
	materializations uint64
}

// planSavepoint makes the destination ready, whatever a killed run has left there.
func planSavepoint(ctx context.Context, store *cairn.Store, flags *flags, progress *demo.Progress) (*savepointPlan, error) {
	plan := &savepointPlan{store: store, progress: progress, row: flags.savepointAt}
	if plan.row == 0 {
		return plan, nil
	}
	if plan.row < progress.Rows.Load() {
		progress.Printf("no savepoint in this run: the state is past row %d", plan.row)
		return plan, nil
	}
	destination, err := s3.OpenLocation(ctx, cmp.Or(flags.savepointTo, filepath.Join(flags.Scratch, "savepoint")))
	if err != nil {
		return nil, fmt.Errorf("-savepoint-to: %w", err)
	}
	switch manifest, err := checkpoint.ReadSavepoint(ctx, destination); {
	case errors.Is(err, cairn.ErrNoState):
		plan.destination = destination
		return plan, removeUnfinished(ctx, destination)
	case err != nil:
		return nil, fmt.Errorf("-savepoint-to: %w", err)
	case manifest.Lineage != store.Info().Lineage:
		return nil, fmt.Errorf("-savepoint-to: %s holds a savepoint of another job; remove it, or name an empty place", destination.Location())
	}
	progress.Printf("no savepoint in this run: an earlier one has written it to %s", destination.Location())
	return plan, nil
}

// removeUnfinished deletes a savepoint that has no manifest. It touches nothing if other files are there.
func removeUnfinished(ctx context.Context, destination storage.Storage) error {
	entries, err := destination.List(ctx, "")
	if err != nil {
		return fmt.Errorf("-savepoint-to: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if !savepointFile.MatchString(entry.Name) {
			return fmt.Errorf("-savepoint-to: %s is not empty: it holds %q", destination.Location(), entry.Name)
		}
		names = append(names, entry.Name)
	}
	return destination.Delete(ctx, names...)
}

func (p *savepointPlan) takeIfDue(ctx context.Context, row int64) error {
	if row != p.row || p.destination == nil {
		return nil
	}
	pending, err := p.store.Savepoint(ctx, p.destination, cairn.SavepointOptions{})
	if err != nil {
		return err
	}
	// Rows could flow during the upload. Waiting keeps every checkpoint from passing
	// this row first, so that a run that is killed now takes the savepoint again.
	result, err := pending.Wait(ctx)
	if err != nil {
		return err
	}
	p.materializations = p.store.Stats().Materializer.Materializations
	p.progress.Printf("SAVEPOINT (native, %d KiB) written to %s", result.Bytes>>10, result.Savepoint)
	return nil
}

func (p *savepointPlan) materializationsSince(run demo.Summary) (*uint64, error) {
	switch {
	case p.row == 0:
		return nil, nil
	case p.row > run.Rows:
		return nil, fmt.Errorf("no savepoint was taken: -savepoint-at is %d, and the input ends at row %d", p.row, run.Rows)
	}
	return new(run.Materializations - p.materializations), nil
}
