package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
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
	Unkeyed ref.Unkeyed `cbor:"3,keyasint"`
	// Spilled, if not nil, holds the elements of Unkeyed.Lists, which were too large for a manifest.
	Spilled *ref.Object `cbor:"4,keyasint,omitempty"`
	// Finished says that the task had reached the end of its input.
	Finished bool `cbor:"5,keyasint,omitempty"`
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

// hasState reports whether dropping the operator would lose anything.
func (o OperatorState) hasState() bool {
	return slices.ContainsFunc(o.Tasks, func(t TaskState) bool {
		for range t.Objects() {
			return true
		}
		return slices.ContainsFunc(t.Unkeyed.Lists, func(l ref.List) bool { return len(l.Elements) > 0 })
	})
}

// validate checks all that a restore relies on, so that nothing later has to.
func (m *Manifest) validate() error {
	if m == nil {
		return errors.New("a manifest is missing")
	}
	shape := make([]Operator, len(m.Operators))
	for i, operator := range m.Operators {
		shape[i] = Operator{Name: operator.Name, Parallelism: len(operator.Tasks)}
	}
	if err := validateShape(shape, m.KeyGroups); err != nil {
		return err
	}
	for _, operator := range m.Operators {
		for i, task := range operator.Tasks {
			if err := task.validate(statebackend.GroupsOf(i, m.KeyGroups, len(operator.Tasks))); err != nil {
				return fmt.Errorf("checkpoint %d, task %s: %w", m.ID, ref.TaskID{Operator: operator.Name, Index: i}, err)
			}
		}
	}
	return nil
}

func (t TaskState) validate(groups ref.Range) error {
	next := groups.Start
	for _, part := range t.Parts {
		if part.Groups.Start != next || part.Groups.End <= next {
			return fmt.Errorf("the part for key groups %s should begin at %d", part.Groups, next)
		}
		next = part.Groups.End
		if err := validatePart(part); err != nil {
			return err
		}
	}
	if len(t.Parts) > 0 && next != groups.End {
		return fmt.Errorf("the parts end at key group %d, not %d", next, groups.End)
	}
	for object := range t.Objects() {
		if !isPlainName(object.Name) || object.Size < 0 {
			return fmt.Errorf("the object %q has an unsafe name or a negative size", object.Name)
		}
	}
	for _, list := range t.Unkeyed.Lists {
		if list.Mode < ref.Split || list.Mode > ref.Broadcast {
			return fmt.Errorf("the operator state %q has the unknown mode %d", list.Name, list.Mode)
		}
	}
	return nil
}

func validatePart(part ref.Part) error {
	var position ref.Position
	if part.Base != nil {
		position = part.Base.End
		for _, file := range part.Base.Files {
			if !isPlainName(file.Name) || strings.Contains(file.Name, "/") {
				return fmt.Errorf("the file %q has an unsafe name", file.Name)
			}
		}
	}
	for _, segment := range part.Log {
		if segment.Position != position {
			return fmt.Errorf("the log has a gap: %s is at position %d, not %d", segment.Object.Name, segment.Position, position)
		}
		position++
	}
	return nil
}

// isPlainName reports whether name stays inside its location on every system.
func isPlainName(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsAny(name, "\\:\x00")
}
