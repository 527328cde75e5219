package workcopy

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/ref"
)

// typedView shows an operator as one task that owns every key group.
type typedView struct {
	raw *rawstate.Store
	// shown is what the tasks had when the view was made, or last absorbed.
	shown taskstate.Unkeyed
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

func (o *Operator) merged() (merged taskstate.Unkeyed, err error) {
	merged.Sequence = o.sequence
	var cohorts []taskstate.Cohort
	for i := range o.Tasks {
		cohorts = append(cohorts, o.cohortsOf(i)...)
	}
	cohort.Set(&merged, cohorts)
	byTask := make([][]taskstate.List, len(o.Tasks))
	for i, task := range o.Tasks {
		byTask[i] = o.listsOf(task)
	}
	lists, err := spreadOf(byTask...)
	if err != nil {
		return merged, err
	}
	merged.Lists = lists.Stored(0, 1)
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
	changed, err := spreadOf(slices.DeleteFunc(slices.Clone(now.Lists), func(list taskstate.List) bool {
		return slices.ContainsFunc(before.Lists, func(old taskstate.List) bool {
			return old.Name == list.Name && old.Mode == list.Mode && slices.EqualFunc(old.Elements, list.Elements, bytes.Equal)
		})
	}))
	if err != nil {
		return err
	}
	for i := range o.Tasks {
		for _, list := range changed.Stored(i, len(o.Tasks)) {
			o.Tasks[i].setList(list.Name, list.Elements)
		}
	}
	return o.setCatalog(now.Catalog)
}

func spreadOf(byTask ...[]taskstate.List) (manifests.Spread, error) {
	operator := manifests.OperatorState{Tasks: make([]manifests.TaskState, len(byTask))}
	for i, lists := range byTask {
		operator.Tasks[i].Unkeyed.Lists = lists
	}
	return operator.Spread()
}
