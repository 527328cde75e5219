package manifests

import (
	"context"
	"slices"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/taskstate"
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
	stored, err := stored.Unspill(ctx, store)
	if err != nil {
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

	lists, err := stored.Spread()
	if err != nil {
		return nil, err
	}
	plan := make([]TaskState, parallelism)
	for i := range plan {
		plan[i] = shared
		plan[i].Unkeyed.Lists = lists.Restored(i, parallelism)
		// At another parallelism a task may be dealt the unfinished work of any other.
		plan[i].Finished = allFinished || parallelism == len(stored.Tasks) && stored.Tasks[i].Finished
		plan[i].inherit(stored.Tasks, keyGroups, statebackend.GroupsOf(i, keyGroups, parallelism))
	}
	return plan, nil
}

// inherit takes the keyed state and the times of groups from the old tasks that owned them.
// Ranges only narrow, so keys that a part holds for other tasks never come back.
func (t *TaskState) inherit(old []TaskState, keyGroups int, groups ref.Range) {
	var cohorts []taskstate.Cohort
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
		if since := old[i].Schedule.Since; t.Schedule.Since == 0 || since != 0 && since < t.Schedule.Since {
			t.Schedule.Since = since
		}
		t.Schedule.Late = t.Schedule.Late || old[i].Schedule.Late
		cohorts = append(cohorts, cohort.Of(old[i].Unkeyed, owned.Intersect(groups))...)
	}
	cohort.Set(&t.Unkeyed, cohorts)
	if !slices.ContainsFunc(t.Parts, func(p ref.Part) bool { return p.Base != nil || len(p.Log) > 0 }) {
		t.Parts = nil
	}
}
