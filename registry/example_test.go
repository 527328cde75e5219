package registry_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// nothing is what an attempt that starts empty restores.
var nothing = ref.Part{}.Objects()

func ExampleRegistry() {
	attempt := ref.Attempt{Epoch: 1, Number: 1}
	holder := registry.NewHolder(storage.NewMemory(), attempt, nothing)
	r := registry.New(attempt.Epoch)
	r.StartAttempt(attempt, nothing)

	segment, err := holder.Put(context.Background(), strings.NewReader("changes"), 7)
	check(err)
	r.Name(1, slices.Values([]ref.Object{segment})) // checkpoint 1 needs it

	holder.Release(segment) // a base has covered it
	r.Release(attempt, 2, holder.Holdings())
	fmt.Println(r.Garbage())

	r.Drop(1) // retention has let checkpoint 1 go
	fmt.Println(r.Garbage())
	// Output:
	// []
	// [data/1-1-0]
}

func ExampleHolder() {
	ctx := context.Background()
	holder := registry.NewHolder(storage.NewMemory(), ref.Attempt{Epoch: 1, Number: 1}, nothing)
	segment, err := holder.Put(ctx, strings.NewReader("changes"), 7)
	check(err)
	_, err = holder.Put(ctx, strings.NewReader("a base"), 6)
	check(err)
	holder.Release(segment)
	fmt.Printf("%+v\n", holder.Holdings())
	// Output: {Next:2 Held:[data/1-1-1]}
}

// A new owner keeps what its checkpoint names, and sweeps up the rest of what the last one wrote.
func ExampleCollector() {
	ctx, store := context.Background(), storage.NewMemory()
	former := registry.NewHolder(store, ref.Attempt{Epoch: 1, Number: 1}, nothing)
	kept, err := former.Put(ctx, strings.NewReader("checkpointed"), 12)
	check(err)
	_, err = former.Put(ctx, strings.NewReader("too late"), 8)
	check(err)

	r := registry.New(2)
	r.Name(1, slices.Values([]ref.Object{kept}))
	check(registry.NewCollector(store, r, new(sync.Mutex)).Sweep(ctx)) // Run does this in the background
	fmt.Println(store.List(ctx, registry.Prefix))
	// Output: [{data/1-1-0 12}] <nil>
}
