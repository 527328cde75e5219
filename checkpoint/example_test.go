package checkpoint_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleReadHead() {
	ctx, location := context.Background(), storage.NewMemory()
	store, err := cairn.Open(ctx, cairn.Options{Storage: location, Delegate: memory.New(), Checkpoints: checkpoint.Policy{Retain: 2}})
	check(err)
	defer store.Close()
	for range 3 {
		pending, err := store.Checkpoint(ctx)
		check(err)
		_, err = pending.Wait(ctx)
		check(err)
	}

	head, err := checkpoint.ReadHead(ctx, location)
	check(err)
	fmt.Println(head.Name(), "retains checkpoints", head.Checkpoints[0].ID, "and", head.Latest().ID)
	// Output: heads/00000000000000000004 retains checkpoints 2 and 3
}
