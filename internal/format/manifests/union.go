package manifests

import (
	"slices"

	"github.com/cairn-state/cairn/internal/format/taskstate"
)

// dropUnionCopies keeps union lists from multiplying. A restore hands every task the
// whole list, so each that leaves it as it is checkpoints a copy. Afterwards an inherited
// element is there once, or not at all if a task has Set it as its own. The tasks must be unspilled.
func (o *OperatorState) dropUnionCopies() {
	o.Tasks = slices.Clone(o.Tasks)
	byName := map[string][]*taskstate.List{}
	for t := range o.Tasks {
		task := &o.Tasks[t].Unkeyed
		task.Lists = slices.Clone(task.Lists)
		for i := range task.Lists {
			if list := &task.Lists[i]; list.Mode == taskstate.Union {
				byName[list.Name] = append(byName[list.Name], list)
			}
		}
	}
	for _, lists := range byName {
		if slices.ContainsFunc(lists, func(l *taskstate.List) bool { return l.Inherited > 0 }) {
			dropCopies(lists)
		}
	}
}

// dropCopies compares elements and not places, since after a failover the tasks have
// inherited from different checkpoints. Equal elements within one task's list all stay.
func dropCopies(lists []*taskstate.List) {
	kept := map[string]int{}
	for _, list := range lists {
		if list.Inherited <= 0 {
			for _, element := range list.Elements {
				kept[string(element)]++
			}
		}
	}
	for _, list := range lists {
		inherited := min(max(list.Inherited, 0), len(list.Elements))
		seen := map[string]int{}
		var elements [][]byte
		for _, element := range list.Elements[:inherited] {
			key := string(element)
			if seen[key]++; seen[key] > kept[key] {
				kept[key]++
				elements = append(elements, element)
			}
		}
		list.Elements, list.Inherited = append(elements, list.Elements[inherited:]...), 0
	}
}
