package workcopy

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/ref"
)

// typedView shows an operator as one task that owns every key group.
type typedView struct {
	raw *rawstate.Store
	// shown is what the tasks had when the view was made, or last absorbed.
	shown ref.Unkeyed
}

// Typed returns the operator as one task, for typed states. Save includes their
// changes. Do not mix it with Declare, Insert or Scan. now may be nil.
func (o *Operator) Typed(ctx context.Context, now func() time.Time) (*rawstate.Store, error) {
	if err := o.open(ctx, nil, nil); err != nil {
		return nil, o.named(err)
	}
	if o.typed != nil {
		return o.typed.raw, nil
	}
	shown, err := o.merged()
	if err != nil {
		return nil, o.named(err)
	}
	s, err := rawstate.New(rawstate.Config{
		Keyed: o.keyed.Backend, KeyGroups: o.owner.keyGroups, Groups: ref.Range{End: o.owner.keyGroups}, Now: now, Restored: shown,
	})
	if err != nil {
		return nil, o.named(err)
	}
	o.typed = &typedView{raw: s, shown: shown}
	return s, nil
}

func (o *Operator) merged() (merged ref.Unkeyed, err error) {
	merged.Sequence = o.sequence
	var cohorts []ref.Cohort
	for i := range o.Tasks {
		cohorts = append(cohorts, o.cohortsOf(i)...)
	}
	cohort.Set(&merged, cohorts)
	for _, state := range o.states {
		mode, unkeyed := state.Kind.Mode()
		if !unkeyed {
			continue
		}
		list := ref.List{Name: state.Name, Mode: mode}
		for i, task := range o.Tasks {
			if i == 0 || mode != ref.Broadcast {
				list.Elements = append(list.Elements, task.lists[state.Name]...)
			}
		}
		merged.Lists = append(merged.Lists, list)
	}
	merged.Catalog, err = o.encodeCatalog()
	return merged, err
}

// absorb hands the view's changes back to the tasks. A list that has not changed stays where it was.
func (o *Operator) absorb() error {
	if o.typed == nil {
		return nil
	}
	now, err := o.typed.raw.Snapshot()
	if err != nil {
		return err
	}
	before := o.typed.shown
	o.typed.shown, o.sequence = now, now.Sequence
	for i := range o.Tasks {
		o.Tasks[i].Cohorts = cohort.Of(now, o.Groups(i))
	}
	for _, list := range now.Lists {
		same := func(old ref.List) bool {
			return old.Name == list.Name && old.Mode == list.Mode && slices.EqualFunc(old.Elements, list.Elements, bytes.Equal)
		}
		if !slices.ContainsFunc(before.Lists, same) {
			o.deal(list)
		}
	}
	return o.setCatalog(now.Catalog)
}

func (o *Operator) deal(list ref.List) {
	for i := range o.Tasks {
		share := list.Elements
		if list.Mode != ref.Broadcast {
			share = nil
			for next := i; next < len(list.Elements); next += len(o.Tasks) {
				share = append(share, list.Elements[next])
			}
		}
		o.Tasks[i].setList(list.Name, share)
	}
}
