package materializer_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A base takes the place of the log, and its ID stays open until a checkpoint on it completes.
func ExampleMaterializer() {
	ctx, provider := context.Background(), memory.New()
	groups, budget := ref.Range{End: 1}, statebackend.NewBudget(16<<20)
	objects := registry.NewHolder(storage.NewMemory(), ref.Attempt{Epoch: 1, Number: 1}, ref.Part{}.Objects())
	delegate, err := provider.Open(ctx, statebackend.Config{Groups: groups, Budget: budget})
	check(err)
	defer delegate.Close()

	var m *materializer.Materializer
	backend, err := changelog.Open(ctx, changelog.Config{
		Delegate: delegate, Groups: groups, Objects: objects, Budget: budget, OnSeal: func() { m.Wake() },
	})
	check(err)
	defer backend.Close()
	m, err = materializer.Start(materializer.Config{Backend: backend, Objects: objects, Format: provider.Format()})
	check(err)
	defer m.Close()

	checkpoint := func(id ref.CheckpointID) {
		cut, err := backend.Cut()
		check(err)
		m.Cut(id, cut)
		_, err = cut.Wait(ctx)
		check(err)
		m.Completed(id) // once its manifest is committed
	}
	show := func() { fmt.Println("segments:", backend.Stats().LogSegments, "open IDs:", len(m.Stats().Open)) }

	counts := statebackend.StateIDOf("counts", statebackend.Point)
	check(backend.Put(statebackend.AppendKey(nil, 0, counts, []byte("stone"), nil), []byte("7")))
	checkpoint(1)
	show()
	check(m.Materialize(ctx)) // or wait until the policy makes it due
	show()
	checkpoint(2)
	show()
	// Output:
	// segments: 1 open IDs: 0
	// segments: 0 open IDs: 1
	// segments: 0 open IDs: 0
}

func ExampleLedger() {
	now := time.Now()
	ledger := materializer.NewLedger(0)
	savepoint := ledger.BeginSavepoint(now)
	fmt.Println("started:", ledger.Request(now))

	ledger.Retire(savepoint, now) // the skipped run starts in this step
	fmt.Println(ledger.Running())
	// Output:
	// started: false
	// 1 true
}
