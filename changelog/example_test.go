package changelog_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// keepAll stores segments and never deletes one. A real job uses package registry.
type keepAll struct{ storage.Storage }

func (s keepAll) Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
	content, err := io.ReadAll(io.NewSectionReader(data, 0, size))
	if err != nil {
		return ref.Object{}, err
	}
	object := ref.Object{Name: rand.Text(), Size: size, Checksum: xxh3.Hash(content)}
	return object, s.Create(ctx, object.Name, bytes.NewReader(content), size)
}

func (keepAll) Release(...ref.Object) {}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleBackend() {
	ctx, store := context.Background(), keepAll{storage.NewMemory()}
	groups, budget := ref.Range{End: 128}, statebackend.NewBudget(64<<20)
	open := func(parts []ref.Part) (*changelog.Backend, statebackend.Delegate) {
		delegate, err := memory.New().Open(ctx, statebackend.Config{Groups: groups, Budget: budget})
		check(err)
		backend, err := changelog.Open(ctx, changelog.Config{
			Delegate: delegate, Groups: groups, Parts: parts, Storage: store, Objects: store, Budget: budget,
		})
		check(err)
		return backend, delegate
	}
	user := []byte("alice")
	key := statebackend.AppendKey(nil, statebackend.KeyGroup(user, 128), statebackend.StateIDOf("city", statebackend.Point), user, nil)

	backend, delegate := open(nil)
	check(backend.Put(key, []byte("Oslo")))
	cut, err := backend.Cut() // returns at once
	check(err)
	check(backend.Put(key, []byte("Lima"))) // not in the cut
	parts, err := cut.Wait(ctx)
	check(err)
	check(backend.Close())
	check(delegate.Close())

	backend, delegate = open(parts)
	defer delegate.Close()
	defer backend.Close()
	city, _, err := backend.Get(key)
	check(err)
	fmt.Printf("%s, from %d segment\n", city, len(parts[0].Log))
	// Output: Oslo, from 1 segment
}
