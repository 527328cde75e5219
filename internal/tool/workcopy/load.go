package workcopy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Selection says what to load. The zero value is all of the latest checkpoint, or of a savepoint.
type Selection struct {
	Checkpoint *ref.CheckpointID
	Operators  []string
}

// Load copies a checkpoint or savepoint, by the rules of [ReadSource], and
// returns its manifest too. The copy never reads store again.
func Load(ctx context.Context, store storage.Storage, selection Selection, scratch Scratch) (c *Copy, manifest *manifests.Manifest, err error) {
	err = ReadSource(ctx, store, selection.Checkpoint, func(whole *manifests.Manifest) (err error) {
		if manifest, err = Narrow(whole, selection.Operators); err != nil {
			return err
		}
		if c, err = New(manifest.KeyGroups, scratch); err != nil {
			return err
		}
		if err := c.load(ctx, store, manifest); err != nil {
			return errors.Join(err, c.Close())
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	return c, manifest, nil
}

// Narrow returns a manifest of the named operators alone, or of all if none is named.
func Narrow(manifest *manifests.Manifest, operators []string) (*manifests.Manifest, error) {
	narrow := *manifest
	narrow.Operators = nil
	var known []string
	for _, operator := range manifest.Operators {
		known = append(known, operator.Name)
		if len(operators) == 0 || slices.Contains(operators, operator.Name) {
			narrow.Operators = append(narrow.Operators, operator)
		}
	}
	for _, name := range operators {
		if !slices.Contains(known, name) {
			return nil, NoOperator(name, known)
		}
	}
	return &narrow, nil
}

func (c *Copy) load(ctx context.Context, store storage.Storage, manifest *manifests.Manifest) error {
	if manifest.KeyGroupFunction != statebackend.KeyGroupFunction {
		return fmt.Errorf("%w: its keys were grouped by %q, and this release knows only %q",
			ref.ErrIncompatible, manifest.KeyGroupFunction, statebackend.KeyGroupFunction)
	}
	c.ID, c.Lineage, c.Time, c.Unaligned = manifest.ID, manifest.Lineage, manifest.Time, manifest.Unaligned

	// Operator state comes first: it is the first thing that a running job deletes.
	parts := map[*Operator][]ref.Part{}
	for _, stored := range manifest.Operators {
		o, err := c.Add(stored.Name, len(stored.Tasks))
		if err != nil {
			return err
		}
		if err := o.loadUnkeyed(ctx, store, stored); err != nil {
			return o.named(err)
		}
		for _, task := range stored.Tasks {
			for _, part := range task.Parts {
				if part.Base != nil || len(part.Log) > 0 {
					parts[o] = append(parts[o], part)
				}
			}
		}
	}
	// An idle backend gives no memory back, so the shares of the later ones are held for them.
	for range parts {
		c.budget.Join()
	}
	for _, o := range c.operators {
		if parts[o] == nil {
			continue
		}
		c.budget.Leave()
		if err := o.open(ctx, store, parts[o]); err != nil {
			return o.named(err)
		}
	}
	return nil
}

func (o *Operator) loadUnkeyed(ctx context.Context, store storage.Storage, stored manifests.OperatorState) error {
	if err := o.setCatalog(stored.Catalog); err != nil {
		return err
	}
	stored, err := stored.Unspill(ctx, store)
	if err != nil {
		return err
	}
	lists, err := stored.Spread()
	if err != nil {
		return err
	}
	for i, task := range stored.Tasks {
		o.Tasks[i].Cohorts, o.Tasks[i].Finished = cohort.Of(task.Unkeyed, o.Groups(i)), task.Finished
		o.sequence = max(o.sequence, task.Unkeyed.Sequence)
		for _, list := range lists.Stored(i, len(stored.Tasks)) {
			state := o.byName[list.Name]
			if state == nil {
				return fmt.Errorf("operator state %q is missing from the catalogue of states", list.Name)
			}
			if mode, _ := state.Kind.Mode(); mode != list.Mode {
				return fmt.Errorf("operator state %q is not stored as the %s that the catalogue calls it", list.Name, state.Kind)
			}
			o.Tasks[i].setList(list.Name, list.Elements)
		}
	}
	return nil
}
