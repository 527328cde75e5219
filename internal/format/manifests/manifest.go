// Package manifests describes what a checkpoint or savepoint holds, checks such a
// description, and shares it out among the tasks that restore it.
package manifests

import (
	"iter"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
)

// Manifest describes one checkpoint or savepoint of a whole job.
// Manifests share their contents, so treat them as read-only.
type Manifest struct {
	ID      ref.CheckpointID `cbor:"1,keyasint"`
	Lineage ref.Lineage      `cbor:"2,keyasint"`
	// Time is when the cut was triggered.
	Time             time.Time `cbor:"3,keyasint"`
	KeyGroups        int       `cbor:"4,keyasint"`
	KeyGroupFunction string    `cbor:"5,keyasint"`
	// Unaligned says that the job let barriers overtake records.
	Unaligned bool            `cbor:"6,keyasint,omitempty"`
	Operators []OperatorState `cbor:"7,keyasint"`
	// SavepointID identifies a savepoint wherever it is moved. It is empty for a checkpoint.
	SavepointID string `cbor:"8,keyasint,omitempty"`
}

// OperatorState is one operator's share of a manifest.
type OperatorState struct {
	Name string `cbor:"1,keyasint"`
	// Catalog describes the states of all the tasks, encoded.
	Catalog []byte `cbor:"2,keyasint,omitempty"`
	// Tasks has one entry per task, by index.
	Tasks []TaskState `cbor:"3,keyasint"`
}

// TaskState is one task's share of a manifest.
type TaskState struct {
	// Parts cover the task's key groups in order. There are none if it has no keyed state.
	Parts []ref.Part `cbor:"1,keyasint,omitempty"`
	// NextMaterialization is above every ID that the task has used.
	NextMaterialization ref.MaterializationID `cbor:"2,keyasint,omitempty"`
	// Unkeyed has no catalogue in a manifest, where the operator holds it.
	Unkeyed taskstate.Unkeyed `cbor:"3,keyasint"`
	// Spilled, if not nil, holds the elements of Unkeyed.Lists, which were too large for a manifest.
	Spilled *ref.Object `cbor:"4,keyasint,omitempty"`
	// Finished says that the task had reached the end of its input.
	Finished bool         `cbor:"5,keyasint,omitempty"`
	Schedule ref.Schedule `cbor:"6,keyasint,omitzero"`
}

// Objects yields every object that the state names, some perhaps more than once.
func (t TaskState) Objects() iter.Seq[ref.Object] {
	return func(yield func(ref.Object) bool) {
		for _, part := range t.Parts {
			for object := range part.Objects() {
				if !yield(object) {
					return
				}
			}
		}
		if t.Spilled != nil {
			yield(*t.Spilled)
		}
	}
}

// Objects yields every object that the manifest names, once.
func (m *Manifest) Objects() iter.Seq[ref.Object] {
	return func(yield func(ref.Object) bool) {
		seen := map[string]bool{}
		for _, operator := range m.Operators {
			for _, task := range operator.Tasks {
				for object := range task.Objects() {
					if !seen[object.Name] && !yield(object) {
						return
					}
					seen[object.Name] = true
				}
			}
		}
	}
}

// Size returns the total size of the objects that the manifest names.
func (m *Manifest) Size() int64 {
	var size int64
	for object := range m.Objects() {
		size += object.Size
	}
	return size
}

func (m *Manifest) operator(name string) (OperatorState, bool) {
	i := slices.IndexFunc(m.Operators, func(o OperatorState) bool { return o.Name == name })
	if i < 0 {
		return OperatorState{}, false
	}
	return m.Operators[i], true
}

// HasState reports whether dropping the operator would lose anything.
func (o OperatorState) HasState() bool {
	return slices.ContainsFunc(o.Tasks, func(t TaskState) bool {
		for range t.Objects() {
			return true
		}
		return slices.ContainsFunc(t.Unkeyed.Lists, func(l taskstate.List) bool { return len(l.Elements) > 0 })
	})
}

// UnionPartlyFinished reports whether a restore would hand the running tasks a
// union in which the finished tasks' work looks as if it were still to do, or is missing.
func (o OperatorState) UnionPartlyFinished() bool {
	done, union := 0, false
	for _, task := range o.Tasks {
		if task.Finished {
			done++
		}
		union = union || slices.ContainsFunc(task.Unkeyed.Lists, func(l taskstate.List) bool { return l.Mode == taskstate.Union })
	}
	return union && 0 < done && done < len(o.Tasks)
}
