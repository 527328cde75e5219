package memory_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
)

// A snapshot keeps what was applied before it, whatever comes later.
func ExampleNew() {
	ctx := context.Background()
	delegate, err := memory.New().Open(ctx, statebackend.Config{Groups: ref.Range{End: 1}})
	if err != nil {
		log.Fatal(err)
	}
	defer delegate.Close()

	key := statebackend.AppendKey(nil, 0, statebackend.StateIDOf("status", statebackend.Point), []byte("N14228"), nil)
	set := func(value string) {
		changes := []statebackend.Change{{Key: key, Value: []byte(value)}}
		if err := delegate.Apply(statebackend.Batch{Changes: slices.Values(changes)}); err != nil {
			log.Fatal(err)
		}
	}

	set("boarding")
	snapshot, err := delegate.Snapshot()
	if err != nil {
		log.Fatal(err)
	}
	defer snapshot.Close()
	set("departed")

	err = snapshot.Scan(ctx, func(_, value []byte) bool {
		fmt.Printf("%s\n", value)
		return true
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: boarding
}
