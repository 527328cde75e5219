package manifests

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// maxInlineLists is how much operator state a task may put into the manifest,
// which every head record repeats for as long as the checkpoint is retained.
const maxInlineLists = 32 << 10

// listsFormat has no limit, since a scale-in may give one task the state of any number.
var listsFormat = wire.Format[[]taskstate.List]{Magic: "CAIRNOPS", Version: 2, Unlimited: true}

// Spill returns the state with large operator state moved into an object of its own.
func (t TaskState) Spill(ctx context.Context, put func(context.Context, io.ReaderAt, int64) (ref.Object, error)) (TaskState, error) {
	size := 0
	headers := make([]taskstate.List, len(t.Unkeyed.Lists))
	for i, list := range t.Unkeyed.Lists {
		headers[i] = taskstate.List{Name: list.Name, Mode: list.Mode}
		for _, element := range list.Elements {
			size += 1 + len(element)
		}
	}
	if size <= maxInlineLists {
		return t, nil
	}
	var object ref.Object
	err := listsFormat.Lend(&t.Unkeyed.Lists, func(record []byte) (err error) {
		loan := objects.Lend(record)
		defer loan.End()
		object, err = put(ctx, loan, int64(len(record)))
		return err
	})
	if err != nil {
		return TaskState{}, fmt.Errorf("operator state: %w", err)
	}
	t.Unkeyed.Lists, t.Spilled = headers, &object
	return t, nil
}

// Unspill returns the state with all of its operator state in place.
func (t TaskState) Unspill(ctx context.Context, store storage.Storage) (TaskState, error) {
	if t.Spilled == nil {
		return t, nil
	}
	record, err := objects.ReadAll(ctx, store, *t.Spilled)
	if err != nil {
		return TaskState{}, err
	}
	var lists []taskstate.List
	if err := listsFormat.Decode(record, &lists); err != nil {
		return TaskState{}, objects.Unreadable(t.Spilled.Name, err)
	}
	t.Unkeyed.Lists, t.Spilled = lists, nil
	return t, nil
}

// Unspill returns the operator with the lists of all its tasks in place.
func (o OperatorState) Unspill(ctx context.Context, store storage.Storage) (OperatorState, error) {
	o.Tasks = slices.Clone(o.Tasks)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloadsAtOnce)
	for i, task := range o.Tasks {
		if task.Spilled != nil {
			group.Go(func() (err error) {
				o.Tasks[i], err = task.Unspill(ctx, store)
				return err
			})
		}
	}
	err := group.Wait()
	return o, err
}
