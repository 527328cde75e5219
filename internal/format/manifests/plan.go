package manifests

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

const downloadsAtOnce = 8

// Plan returns what each task of an operator restores at the given parallelism.
// It reads spilled operator state from store. An operator that the manifest
// lacks starts empty. A full restore and a region's failover both use it.
func (m *Manifest) Plan(ctx context.Context, store storage.Storage, operator string, parallelism int) ([]TaskState, error) {
	if err := (&Shape{KeyGroups: m.KeyGroups}).Add(operator, parallelism); err != nil {
		return nil, err
	}
	stored, found := m.operator(operator)
	if !found {
		return make([]TaskState, parallelism), nil
	}
	stored.Tasks = slices.Clone(stored.Tasks)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloadsAtOnce)
	for i, task := range stored.Tasks {
		if task.Spilled != nil {
			group.Go(func() (err error) {
				stored.Tasks[i], err = task.Unspill(ctx, store)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return distribute(stored, m.KeyGroups, parallelism)
}

func distribute(stored OperatorState, keyGroups, parallelism int) ([]TaskState, error) {
	var shared TaskState
	shared.Unkeyed.Catalog = stored.Catalog
	for _, task := range stored.Tasks {
		shared.NextMaterialization = max(shared.NextMaterialization, task.NextMaterialization)
		shared.Unkeyed.Sequence = max(shared.Unkeyed.Sequence, task.Unkeyed.Sequence)
	}
	allFinished := !slices.ContainsFunc(stored.Tasks, func(t TaskState) bool { return !t.Finished })

	plan := make([]TaskState, parallelism)
	for i := range plan {
		plan[i] = shared
		// At another parallelism a task may be dealt the unfinished work of any other.
		plan[i].Finished = allFinished || parallelism == len(stored.Tasks) && stored.Tasks[i].Finished
		plan[i].inherit(stored.Tasks, keyGroups, statebackend.GroupsOf(i, keyGroups, parallelism))
	}
	return plan, distributeLists(stored, plan)
}

// inherit takes the keyed state and the times of groups from the old tasks that owned them.
// Ranges only narrow, so keys that a part holds for other tasks never come back.
func (t *TaskState) inherit(old []TaskState, keyGroups int, groups ref.Range) {
	var cohorts []ref.Cohort
	last := statebackend.TaskOf(groups.End-1, keyGroups, len(old))
	for i := statebackend.TaskOf(groups.Start, keyGroups, len(old)); i <= last; i++ {
		parts, owned := old[i].Parts, statebackend.GroupsOf(i, keyGroups, len(old))
		if len(parts) == 0 {
			parts = []ref.Part{{Groups: owned}}
		}
		for _, part := range parts {
			if part.Groups = part.Groups.Intersect(groups); part.Groups.Len() > 0 {
				t.Parts = append(t.Parts, part)
			}
		}
		cohorts = append(cohorts, cohort.Of(old[i].Unkeyed, owned.Intersect(groups))...)
	}
	cohort.Set(&t.Unkeyed, cohorts)
	if !slices.ContainsFunc(t.Parts, func(p ref.Part) bool { return p.Base != nil || len(p.Log) > 0 }) {
		t.Parts = nil
	}
}

// spread is one list as the old tasks held it.
type spread struct {
	mode ref.ListMode
	// byTask has an entry for each old task that had the list, and first is the lowest of them.
	byTask map[int][][]byte
	first  int
	all    [][]byte
}

func distributeLists(stored OperatorState, plan []TaskState) error {
	stored.DropUnionCopies()
	lists := map[string]*spread{}
	for i, task := range stored.Tasks {
		for _, list := range task.Unkeyed.Lists {
			s := lists[list.Name]
			if s == nil {
				s = &spread{mode: list.Mode, byTask: map[int][][]byte{}, first: i}
				lists[list.Name] = s
			}
			if s.mode != list.Mode {
				return fmt.Errorf("%w: the tasks of %q disagree on the kind of the operator state %q", ref.ErrIncompatible, stored.Name, list.Name)
			}
			s.byTask[i], s.all = list.Elements, append(s.all, list.Elements...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(lists)) {
		for i := range plan {
			list := ref.List{Name: name, Mode: lists[name].mode, Elements: lists[name].share(i, len(stored.Tasks), len(plan))}
			plan[i].Unkeyed.Lists = append(plan[i].Unkeyed.Lists, list)
		}
	}
	return nil
}

// share returns the elements for one task, when the parallelism goes from before to after.
func (s *spread) share(task, before, after int) [][]byte {
	own, had := s.byTask[task%before]
	switch {
	case s.mode == ref.Union:
		return slices.Clip(s.all)
	case s.mode == ref.Broadcast && !had:
		return slices.Clip(s.byTask[s.first])
	case s.mode == ref.Broadcast || before == after:
		// Dealing a split list out again would take work from tasks that are still running.
		return slices.Clip(own)
	}
	var dealt [][]byte
	for i := task; i < len(s.all); i += after {
		dealt = append(dealt, s.all[i])
	}
	return dealt
}
