package storage_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/cairn-state/cairn/storage"
)

func ExampleDir() {
	ctx := context.Background()
	path, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(path)

	store, err := storage.NewDir(path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Create(ctx, "notes/1", strings.NewReader("first"), 5))
	err = store.Create(ctx, "notes/1", strings.NewReader("second"), 6)
	fmt.Println(errors.Is(err, storage.ErrExists))
	fmt.Println(store.List(ctx, "notes/"))
	// Output:
	// <nil>
	// true
	// [{notes/1 5}] <nil>
}

func ExampleMemory() {
	ctx := context.Background()
	store := storage.NewMemory()
	_, err := store.Read(ctx, "absent", 0, storage.ToEnd)
	fmt.Println(errors.Is(err, storage.ErrNotFound))
	// Output: true
}
