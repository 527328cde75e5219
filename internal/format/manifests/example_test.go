package manifests_test

import (
	"context"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/storage"
)

// Two sources have checkpointed the partitions that they read, and three are to restore them.
func ExampleManifest_Plan() {
	reading := func(partitions ...[]byte) manifests.TaskState {
		return manifests.TaskState{Unkeyed: taskstate.Unkeyed{Lists: []taskstate.List{{Name: "partitions", Mode: taskstate.Split, Elements: partitions}}}}
	}
	manifest := &manifests.Manifest{KeyGroups: 128, Operators: []manifests.OperatorState{{
		Name:  "read",
		Tasks: []manifests.TaskState{reading([]byte("a"), []byte("b")), reading([]byte("c"), []byte("d"))},
	}}}
	plan, err := manifest.Plan(context.Background(), storage.NewMemory(), "read", 3)
	if err != nil {
		fmt.Println(err)
	}
	for _, task := range plan {
		fmt.Printf("%s\n", task.Unkeyed.Lists[0].Elements)
	}
	// Output:
	// [a d]
	// [b]
	// [c]
}
