package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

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
	return cohort.Check(t.Unkeyed.Cohorts, groups)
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
