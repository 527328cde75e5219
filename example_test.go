package cairn_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func scratch() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "cairn-example-")
	check(err)
	return dir, func() { check(os.RemoveAll(dir)) }
}

func countWord(ctx context.Context, dir, word string) {
	store, err := cairn.Open(ctx, cairn.Options{Location: dir}) // restores the latest checkpoint
	check(err)
	defer store.Close()

	counts, err := state.NewValue(store, "counts", codec.String, codec.Int64)
	check(err)
	n, _, err := counts.Get(word)
	check(err)
	check(counts.Set(word, n+1))

	pending, err := store.Checkpoint(ctx) // cuts now; the upload runs in the background
	check(err)
	_, err = pending.Wait(ctx) // durable
	check(err)
	fmt.Println(word, n+1)
}

// Each run restores what the one before it checkpointed.
func Example() {
	dir, remove := scratch()
	defer remove()
	countWord(context.Background(), dir, "stone")
	countWord(context.Background(), dir, "stone")
	// Output:
	// stone 1
	// stone 2
}

// The owner's loop takes the periodic checkpoints, between records.
func ExampleStore() {
	dir, remove := scratch()
	defer remove()
	store, err := cairn.Open(context.Background(), cairn.Options{
		Location:    dir,
		Checkpoints: cairn.CheckpointPolicy{Every: time.Second},
	})
	check(err)
	defer store.Close()
	lengths, err := state.NewValue(store, "lengths", codec.String, codec.Int)
	check(err)

	records := make(chan string, 2)
	records <- "cairn"
	records <- "stones"
	close(records)
	for {
		select {
		case <-store.Due():
			_, err := store.RunDue()
			check(err)
		case word, more := <-records:
			if !more {
				check(store.Finish(context.Background())) // the last checkpoint
				fmt.Println(lengths.Get("stones"))
				return
			}
			check(lengths.Set(word, len(word)))
		}
	}
	// Output: 6 true <nil>
}

func ExampleStore_Savepoint() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	store, err := cairn.Open(ctx, cairn.Options{Location: filepath.Join(dir, "old")})
	check(err)
	counts, err := state.NewValue(store, "counts", codec.String, codec.Int64)
	check(err)
	check(counts.Set("stone", 7))

	savepoint, err := storage.NewDir(filepath.Join(dir, "savepoint"))
	check(err)
	pending, err := store.Savepoint(ctx, savepoint, cairn.SavepointOptions{})
	check(err)
	_, err = pending.Wait(ctx)
	check(err)
	check(store.Close())

	store, err = cairn.Open(ctx, cairn.Options{
		Location: filepath.Join(dir, "new"),
		Start:    cairn.Start{Savepoint: savepoint},
	})
	check(err)
	defer store.Close()
	counts, err = state.NewValue(store, "counts", codec.String, codec.Int64)
	check(err)
	fmt.Println(counts.Get("stone"))
	// Output: 7 true <nil>
}

// A source and two counters, driven from one goroutine to keep the example short.
func ExampleJob() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()

	job, err := cairn.OpenJob(ctx, cairn.Options{Location: dir}, cairn.JobOptions{
		Operators: []cairn.Operator{
			{Name: "read", Parallelism: 1, Source: true},
			{Name: "count", Parallelism: 2},
		},
	})
	check(err)
	defer job.Close()
	source, err := job.OpenTask(ctx, cairn.TaskID{Operator: "read"})
	check(err)
	defer source.Close()
	var counters []*cairn.Store
	for i := range 2 {
		counter, err := job.OpenTask(ctx, cairn.TaskID{Operator: "count", Index: i})
		check(err)
		defer counter.Close()
		counters = append(counters, counter)
	}

	pending, err := job.Checkpoint()
	check(err)
	<-source.Due()
	barriers, err := source.RunDue() // cuts the source
	check(err)
	for _, barrier := range barriers {
		for _, counter := range counters {
			check(counter.Cut(barrier)) // once it has come in on every input
		}
	}
	result, err := pending.Wait(ctx)
	check(err)
	fmt.Println("completed", result.ID)
	// Output: completed 1
}

// Stores that are given the same resources share one memory budget and one pool of uploads.
func ExampleResources() {
	dir, remove := scratch()
	defer remove()
	shared := cairn.NewResources(cairn.ResourceOptions{Memory: 64 << 20, Uploads: 4})
	for _, name := range []string{"orders", "payments"} {
		store, err := cairn.Open(context.Background(), cairn.Options{Location: filepath.Join(dir, name), Resources: shared})
		check(err)
		defer store.Close()
		fmt.Println(name, store.Health())
	}
	// Output:
	// orders <nil>
	// payments <nil>
}

// A follower answers queries as of a checkpoint, and takes over when the owner has gone.
func ExampleFollower() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	countWord(ctx, dir, "stone")

	follower, err := cairn.Follow(ctx, cairn.Options{Location: dir})
	check(err)
	defer follower.Close()

	check(follower.Read(func(view *cairn.View) error { // from any goroutine
		counts, err := state.NewValue(view, "counts", codec.String, codec.Int64)
		if err != nil {
			return err
		}
		n, _, err := counts.Get("stone")
		fmt.Println(n, "at checkpoint", view.Checkpoint)
		return err
	}))

	store, err := follower.Promote(ctx) // as cairn.Open, without the download
	check(err)
	defer store.Close()
	fmt.Println("restored checkpoint", *store.Info().Restored)
	// Output:
	// stone 1
	// 1 at checkpoint 1
	// restored checkpoint 1
}
