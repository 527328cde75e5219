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
