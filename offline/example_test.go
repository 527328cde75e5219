package offline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func bootstrap(ctx context.Context, savepoint storage.Storage) {
	writer, err := offline.NewWriter(ctx, savepoint, offline.WriterOptions{})
	check(err)
	defer writer.Close()

	operator, err := writer.Operator(ctx, "main")
	check(err)
	counts, err := state.NewValue(operator, "counts", codec.String, codec.Int64)
	check(err)
	check(counts.Set("stone", 7))

	check(writer.Save(ctx))
}

func printCounts(ctx context.Context, location storage.Storage) {
	reader, err := offline.OpenReader(ctx, location, offline.ReaderOptions{})
	check(err)
	defer reader.Close()

	operator, err := reader.Operator(ctx, "main")
	check(err)
	counts, err := state.NewValue(operator, "counts", codec.String, codec.Int64)
	check(err)
	for entry, err := range counts.All() {
		check(err)
		fmt.Println(entry.Key, entry.Value)
	}
}

// A job starts from state that it has never computed.
func ExampleWriter() {
	ctx, savepoint := context.Background(), storage.NewMemory()
	bootstrap(ctx, savepoint)

	store, err := cairn.Open(ctx, cairn.Options{Storage: storage.NewMemory(), Start: cairn.Start{Savepoint: savepoint}})
	check(err)
	defer store.Close()
	counts, err := state.NewValue(store, "counts", codec.String, codec.Int64)
	check(err)
	fmt.Println(counts.Get("stone"))
	// Output: 7 true <nil>
}

func ExampleReader() {
	ctx, savepoint := context.Background(), storage.NewMemory()
	bootstrap(ctx, savepoint)
	printCounts(ctx, savepoint)
	// Output: stone 7
}

// A repair changes the reader's copy, and saves it.
func ExampleReader_Save() {
	ctx, savepoint, repaired := context.Background(), storage.NewMemory(), storage.NewMemory()
	bootstrap(ctx, savepoint)

	reader, err := offline.OpenReader(ctx, savepoint, offline.ReaderOptions{})
	check(err)
	defer reader.Close()
	operator, err := reader.Operator(ctx, "main")
	check(err)
	counts, err := state.NewValue(operator, "counts", codec.String, codec.Int64)
	check(err)

	check(counts.Set("stone", 8))
	check(reader.Save(ctx, repaired))

	printCounts(ctx, savepoint)
	printCounts(ctx, repaired)
	// Output:
	// stone 7
	// stone 8
}
