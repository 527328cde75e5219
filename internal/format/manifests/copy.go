package manifests

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// maxBytesInCopy bounds the objects that a copy holds in memory at once.
const maxBytesInCopy = 64 << 20

// EveryTask chooses all the tasks for Copy.
func EveryTask(TaskState) bool { return true }

// Copy stores the objects of the chosen tasks again, and returns a manifest that names the copies.
func (m *Manifest) Copy(ctx context.Context, source storage.Storage, put objects.PutFunc, chosen func(TaskState) bool) (*Manifest, error) {
	var originals []ref.Object
	seen := map[string]bool{}
	note := func(object ref.Object) ref.Object {
		if !seen[object.Name] {
			originals, seen[object.Name] = append(originals, object), true
		}
		return object
	}
	// Operator state comes first, since a running job deletes it at its next checkpoint.
	for _, operator := range m.Operators {
		for _, task := range operator.Tasks {
			if task.Spilled != nil && chosen(task) {
				note(*task.Spilled)
			}
		}
	}
	m.mapObjects(chosen, note)

	var mu sync.Mutex
	copies := map[string]ref.Object{}
	memory := semaphore.NewWeighted(maxBytesInCopy)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloadsAtOnce)
	for _, original := range originals {
		group.Go(func() error {
			weight := min(original.Size, maxBytesInCopy)
			if err := memory.Acquire(ctx, weight); err != nil {
				return err
			}
			defer memory.Release(weight)
			content := bytes.NewBuffer(make([]byte, 0, weight))
			if err := objects.Download(ctx, source, original, content); err != nil {
				return err
			}
			copied, err := put(ctx, bytes.NewReader(content.Bytes()), original.Size)
			mu.Lock()
			defer mu.Unlock()
			copies[original.Name] = copied
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return m.mapObjects(chosen, func(object ref.Object) ref.Object { return copies[object.Name] }), nil
}

// mapObjects returns a copy of the manifest with the objects of the chosen tasks replaced.
func (m Manifest) mapObjects(chosen func(TaskState) bool, replace func(ref.Object) ref.Object) *Manifest {
	m.Operators = slices.Clone(m.Operators)
	for o := range m.Operators {
		tasks := slices.Clone(m.Operators[o].Tasks)
		m.Operators[o].Tasks = tasks
		for t, task := range tasks {
			if !chosen(task) {
				continue
			}
			tasks[t].Parts = make([]ref.Part, len(task.Parts))
			for p, part := range task.Parts {
				tasks[t].Parts[p] = mapPart(part, replace)
			}
			if task.Spilled != nil {
				tasks[t].Spilled = new(replace(*task.Spilled))
			}
		}
	}
	return &m
}

func mapPart(part ref.Part, replace func(ref.Object) ref.Object) ref.Part {
	if part.Base != nil {
		part.Base = new(*part.Base)
		part.Base.Files = slices.Clone(part.Base.Files)
		for i, file := range part.Base.Files {
			part.Base.Files[i].Object = replace(file.Object)
		}
	}
	part.Log = slices.Clone(part.Log)
	for i, segment := range part.Log {
		part.Log[i].Object = replace(segment.Object)
	}
	return part
}
