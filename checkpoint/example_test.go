package checkpoint_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The task here is played by hand, and has no state to store.
func ExampleCoordinator() {
	ctx, store := context.Background(), storage.NewMemory()
	coordinator, err := checkpoint.Open(ctx, checkpoint.Config{
		Storage:   store,
		Operators: []checkpoint.Operator{{Name: "read", Parallelism: 1, Source: true}},
	})
	check(err)
	defer coordinator.Close()

	assignment, err := coordinator.Assign(ctx, ref.TaskID{Operator: "read"})
	check(err)
	commands := make(chan checkpoint.Command, 8)
	check(coordinator.Connect(assignment.Task, assignment.Attempt, func(c checkpoint.Command) { commands <- c }))

	pending, err := coordinator.Checkpoint()
	check(err)
	check(coordinator.Receive(checkpoint.Report{
		Kind: checkpoint.Acknowledge, Task: assignment.Task, Attempt: assignment.Attempt,
		Checkpoint: (<-commands).Trigger.ID, State: &checkpoint.TaskState{},
	}))
	_, err = pending.Wait(ctx)
	check(err)

	head, err := checkpoint.ReadHead(ctx, store)
	check(err)
	fmt.Println(head.Name(), "commits checkpoint", head.Latest().ID)
	// Output: heads/00000000000000000002 commits checkpoint 1
}

// Two sources have checkpointed the partitions that they read, and three are to restore them.
func ExampleManifest_Plan() {
	reading := func(partitions ...[]byte) checkpoint.TaskState {
		return checkpoint.TaskState{Unkeyed: ref.Unkeyed{Lists: []ref.List{{Name: "partitions", Mode: ref.Split, Elements: partitions}}}}
	}
	manifest := &checkpoint.Manifest{KeyGroups: 128, Operators: []checkpoint.OperatorState{{
		Name:  "read",
		Tasks: []checkpoint.TaskState{reading([]byte("a"), []byte("b")), reading([]byte("c"), []byte("d"))},
	}}}
	plan, err := manifest.Plan(context.Background(), storage.NewMemory(), "read", 3)
	check(err)
	for _, task := range plan {
		fmt.Printf("%s\n", task.Unkeyed.Lists[0].Elements)
	}
	// Output:
	// [a d]
	// [b]
	// [c]
}
