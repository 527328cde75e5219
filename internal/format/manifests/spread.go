package manifests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
)

// Spread is an operator's lists as its tasks held them. It is the one place
// that hands them out again, for restores and for the offline tools.
type Spread struct {
	tasks int
	// lists is sorted by name.
	lists []*spreadList
}

type spreadList struct {
	name string
	mode taskstate.ListMode
	// byTask has an entry for each task that had the list, and first is the lowest of them.
	byTask map[int][][]byte
	first  int
	all    [][]byte
}

// Spread gathers the lists of the tasks, which must be unspilled.
func (o OperatorState) Spread() (Spread, error) {
	o.dropUnionCopies()
	byName := map[string]*spreadList{}
	for i, task := range o.Tasks {
		for _, list := range task.Unkeyed.Lists {
			s := byName[list.Name]
			if s == nil {
				s = &spreadList{name: list.Name, mode: list.Mode, byTask: map[int][][]byte{}, first: i}
				byName[list.Name] = s
			}
			if s.mode != list.Mode {
				return Spread{}, fmt.Errorf("%w: the tasks of %q disagree on the kind of the operator state %q", ref.ErrIncompatible, o.Name, list.Name)
			}
			s.byTask[i], s.all = list.Elements, append(s.all, list.Elements...)
		}
	}
	return Spread{len(o.Tasks), slices.SortedFunc(maps.Values(byName), func(a, b *spreadList) int { return cmp.Compare(a.name, b.name) })}, nil
}

// Stored returns the lists that one of so many tasks would store: each element of a
// split or union list is with one task, and a broadcast map is with all.
func (s Spread) Stored(task, parallelism int) (lists []taskstate.List) {
	for _, list := range s.lists {
		lists = append(lists, taskstate.List{Name: list.name, Mode: list.mode, Elements: list.share(task, s.tasks, parallelism)})
	}
	return lists
}

// Restored is like Stored, but gives the task the whole of each union list.
func (s Spread) Restored(task, parallelism int) []taskstate.List {
	lists := s.Stored(task, parallelism)
	for i, list := range s.lists {
		if list.mode == taskstate.Union {
			lists[i].Elements = slices.Clip(list.all)
		}
	}
	return lists
}

// share returns the elements for one task, when the parallelism goes from before to after.
func (s *spreadList) share(task, before, after int) [][]byte {
	own, had := s.byTask[task%before]
	switch {
	case s.mode == taskstate.Broadcast && !had:
		return slices.Clip(s.byTask[s.first])
	case s.mode == taskstate.Broadcast || before == after:
		// Dealing a split list out again would take work from tasks that are still running.
		return slices.Clip(own)
	}
	var dealt [][]byte
	for i := task; i < len(s.all); i += after {
		dealt = append(dealt, s.all[i])
	}
	return dealt
}
