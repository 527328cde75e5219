package workcopy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

var errEnough = errors.New("the scan's consumer has stopped")

// Save writes a canonical savepoint to an empty destination, by the rules of [savepoint.Write].
func (c *Copy) Save(ctx context.Context, destination storage.Storage) (*manifests.Manifest, error) {
	if c.closed {
		return nil, statebackend.ErrClosed
	}
	written, err := savepoint.Write(ctx, destination, func(put savepoint.PutFunc) (savepoint.Manifest, error) {
		manifest := &manifests.Manifest{
			ID: c.ID, Lineage: c.Lineage, Time: c.Time, Unaligned: c.Unaligned,
			KeyGroups: c.keyGroups, KeyGroupFunction: statebackend.KeyGroupFunction,
		}
		for _, o := range c.operators {
			saved, err := o.save(ctx, put)
			if err != nil {
				return savepoint.Manifest{}, o.named(err)
			}
			manifest.Operators = append(manifest.Operators, saved)
		}
		return sealed.In[savepoint.Manifest](manifest), nil
	})
	return sealed.Open(written), err
}

func (o *Operator) save(ctx context.Context, put objects.PutFunc) (saved manifests.OperatorState, err error) {
	if err := o.absorb(); err != nil {
		return saved, err
	}
	saved = manifests.OperatorState{Name: o.name, Tasks: make([]manifests.TaskState, len(o.Tasks))}
	if saved.Catalog, err = o.encodeCatalog(); err != nil {
		return saved, err
	}
	for i, task := range o.Tasks {
		unkeyed := taskstate.Unkeyed{Lists: o.listsOf(task), Sequence: o.sequence}
		cohort.Set(&unkeyed, task.Cohorts)
		if saved.Tasks[i], err = (manifests.TaskState{Unkeyed: unkeyed, Finished: task.Finished}).Spill(ctx, put); err != nil {
			return saved, err
		}
	}
	if o.keyed == nil {
		return saved, nil
	}
	return saved, o.saveKeyed(ctx, put, saved.Tasks)
}

func (o *Operator) listsOf(task Task) (lists []taskstate.List) {
	for _, state := range o.states {
		mode, unkeyed := state.Kind.Mode()
		if !unkeyed {
			continue
		}
		list := taskstate.List{Name: state.Name, Mode: mode, Elements: task.lists[state.Name]}
		if mode == taskstate.Broadcast {
			list.Elements = slices.SortedFunc(slices.Values(list.Elements), compareMapKeys)
		}
		lists = append(lists, list)
	}
	slices.SortFunc(lists, func(a, b taskstate.List) int { return cmp.Compare(a.Name, b.Name) })
	return lists
}

func compareMapKeys(a, b []byte) int {
	a, _, _ = layout.ParseBroadcast(a)
	b, _, _ = layout.ParseBroadcast(b)
	return bytes.Compare(a, b)
}

func (o *Operator) saveKeyed(ctx context.Context, put objects.PutFunc, tasks []manifests.TaskState) error {
	var scanErr error
	entries := func(yield func(statebackend.Change) bool) {
		scanErr = o.keyed.scan(ctx, func(key, value []byte) error {
			if !yield(statebackend.Change{Key: key, Value: value}) {
				return errEnough
			}
			return nil
		})
	}
	err := changelog.WriteSegments(entries, func(encoded []byte) error {
		object, err := put(ctx, bytes.NewReader(encoded), int64(len(encoded)))
		if err != nil {
			return err
		}
		index, err := segment.ReadIndex(bytes.NewReader(encoded), object)
		for _, extent := range index {
			i := statebackend.TaskOf(extent.Group, o.owner.keyGroups, len(tasks))
			appendToLog(&tasks[i], statebackend.GroupsOf(i, o.owner.keyGroups, len(tasks)), object)
		}
		return err
	})
	return cmp.Or(err, scanErr)
}

// appendToLog makes object the last segment of a task's one part. Neighbouring tasks may share it.
func appendToLog(task *manifests.TaskState, groups ref.Range, object ref.Object) {
	if task.Parts == nil {
		task.Parts = []ref.Part{{Groups: groups}}
	}
	if part := &task.Parts[0]; len(part.Log) == 0 || part.Log[len(part.Log)-1].Object != object {
		part.Log = append(part.Log, ref.Segment{Position: part.End(), Object: object})
	}
}
