package lsm_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
)

func ExampleNew() {
	dir, err := os.MkdirTemp("", "lsm")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	delegate, err := lsm.New(lsm.WithoutCompression()).Open(context.Background(), statebackend.Config{
		Dir:    dir,
		Groups: ref.Range{End: 128},
		Budget: statebackend.NewBudget(64 << 20),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer delegate.Close()

	aircraft := []byte("N14228")
	key := statebackend.AppendKey(nil, statebackend.KeyGroup(aircraft, 128), statebackend.StateIDOf("status", statebackend.Point), aircraft, nil)
	changes := []statebackend.Change{{Key: key, Value: []byte("departed")}}
	if err := delegate.Apply(statebackend.Batch{Changes: slices.Values(changes)}); err != nil {
		log.Fatal(err)
	}

	reader := delegate.NewReader()
	defer reader.Close()
	value, found, err := reader.Get(key)
	fmt.Println(string(value), found, err)
	// Output: departed true <nil>
}
