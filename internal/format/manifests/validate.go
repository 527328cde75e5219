package manifests

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Validate checks all that a restore relies on, so that nothing later has to.
func (m *Manifest) Validate() error {
	if m == nil {
		return errors.New("a manifest is missing")
	}
	if err := checkKeyGroups(m.KeyGroups); err != nil {
		return err
	}
	shape := Shape{KeyGroups: m.KeyGroups}
	for _, operator := range m.Operators {
		if err := shape.Add(operator.Name, len(operator.Tasks)); err != nil {
			return err
		}
		for i, task := range operator.Tasks {
			if err := task.Validate(statebackend.GroupsOf(i, m.KeyGroups, len(operator.Tasks))); err != nil {
				return fmt.Errorf("checkpoint %d, task %s: %w", m.ID, ref.TaskID{Operator: operator.Name, Index: i}, err)
			}
		}
	}
	return nil
}

// Validate checks the state of a task that owns groups.
func (t TaskState) Validate(groups ref.Range) error {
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
		if !IsPlainName(object.Name) || object.Size < 0 {
			return fmt.Errorf("the object %q has an unsafe name or a negative size", object.Name)
		}
	}
	for _, list := range t.Unkeyed.Lists {
		if list.Mode < taskstate.Split || list.Mode > taskstate.Broadcast {
			return fmt.Errorf("the operator state %q has the unknown mode %d", list.Name, list.Mode)
		}
	}
	return cohort.Check(t.Unkeyed.Cohorts, groups)
}

func validatePart(part ref.Part) error {
	var position ref.Position
	if part.Base != nil {
		position = part.Base.End
		for _, file := range part.Base.Files {
			if !IsPlainName(file.Name) || strings.Contains(file.Name, "/") {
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

// IsPlainName reports whether name stays inside its location on every system.
func IsPlainName(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsAny(name, "\\:\x00")
}

// Shape is the operators of a job, as far as they have been checked.
type Shape struct {
	KeyGroups int
	names     map[string]bool
}

// Add checks one more operator.
func (s *Shape) Add(name string, parallelism int) error {
	switch {
	case name == "":
		return errors.New("an operator has no name")
	case s.names[name]:
		return fmt.Errorf("two operators are named %q", name)
	case s.names == nil:
		s.names = map[string]bool{}
	}
	s.names[name] = true
	if err := checkKeyGroups(s.KeyGroups); err != nil {
		return err
	}
	if parallelism < 1 || parallelism > s.KeyGroups {
		return fmt.Errorf("operator %q has parallelism %d; it must be from 1 to the number of key groups, %d", name, parallelism, s.KeyGroups)
	}
	return nil
}

func checkKeyGroups(keyGroups int) error {
	if keyGroups < 1 || keyGroups > statebackend.MaxKeyGroups {
		return fmt.Errorf("the number of key groups is %d; it must be from 1 to %d", keyGroups, statebackend.MaxKeyGroups)
	}
	return nil
}
