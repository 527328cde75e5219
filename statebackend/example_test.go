package statebackend_test

import (
	"fmt"

	"github.com/cairn-state/cairn/statebackend"
)

// A key's group is fixed for good. Its task changes with the parallelism.
func ExampleKeyGroup() {
	const keyGroups = 128
	group := statebackend.KeyGroup([]byte("N14228"), keyGroups)
	for _, parallelism := range []int{1, 5} {
		task := statebackend.TaskOf(group, keyGroups, parallelism)
		fmt.Printf("group %d: task %d of %d, which owns %v\n", group, task, parallelism, statebackend.GroupsOf(task, keyGroups, parallelism))
	}
	// Output:
	// group 2: task 0 of 1, which owns [0,128)
	// group 2: task 0 of 5, which owns [0,26)
}

func ExampleAppendKey() {
	routes := statebackend.StateIDOf("routes", statebackend.Row)
	row := statebackend.AppendKey(nil, 42, routes, []byte("N14228"), nil)
	key := statebackend.AppendField(row, []byte("EWR-IAH"))
	fmt.Printf("key group %x, then the state, then %q\n", key[:2], key[6:])
	// Output: key group 002a, then the state, then "\x06N14228\x00\aEWR-IAH"
}

// The delegates share one part of a budget, and the changelogs divide the rest.
func ExampleBudget() {
	budget := statebackend.NewBudget(256 << 20)
	show := func() {
		fmt.Printf("delegates %d MiB, each changelog %d MiB\n", budget.Delegates()>>20, budget.Changelog()>>20)
	}

	budget.Join()
	budget.Join()
	show()
	budget.Leave()
	show()
	// Output:
	// delegates 64 MiB, each changelog 96 MiB
	// delegates 64 MiB, each changelog 192 MiB
}
