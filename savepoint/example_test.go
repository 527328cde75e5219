package savepoint_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The savepoint's ID ends with the copy. Nobody has to say that it completed.
func ExampleSavepoint() {
	ctx, provider := context.Background(), memory.New()
	groups, budget := ref.Range{End: 1}, statebackend.NewBudget(16<<20)
	objects := registry.NewHolder(storage.NewMemory(), ref.Attempt{Epoch: 1, Number: 1}, ref.Part{}.Objects())
	delegate, err := provider.Open(ctx, statebackend.Config{Groups: groups, Budget: budget})
	check(err)
	defer delegate.Close()
	backend, err := changelog.Open(ctx, changelog.Config{Delegate: delegate, Groups: groups, Objects: objects, Budget: budget})
	check(err)
	defer backend.Close()
	m, err := materializer.Start(materializer.Config{Backend: backend, Objects: objects, Format: provider.Format()})
	check(err)
	defer m.Close()

	counts := statebackend.StateIDOf("counts", statebackend.Point)
	check(backend.Put(statebackend.AppendKey(nil, 0, counts, []byte("stone"), nil), []byte("7")))

	_, err = backend.Cut()
	check(err)
	saving, err := savepoint.Start(ctx, savepoint.Config{
		Backend: backend, Materializer: m, Format: provider.Format(), Groups: groups,
		Destination: storage.NewMemory(), Prefix: "task0-",
	})
	check(err)
	part, err := saving.Wait() // the owner may go on writing meanwhile
	check(err)
	for object := range part.Objects() {
		fmt.Println(object.Name)
	}
	fmt.Println("open IDs:", len(m.Stats().Open), "retired:", m.Stats().Retired)
	// Output:
	// task0-0
	// open IDs: 0 retired: 1
}
