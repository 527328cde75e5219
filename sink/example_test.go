package sink_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The map stands for a database, in which the ID and the rows would go into one transaction.
func ExampleAttach() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "cairn-example-")
	check(err)
	defer os.RemoveAll(dir)
	store, err := cairn.Open(ctx, cairn.Options{Location: dir})
	check(err)
	defer store.Close()

	database := map[string][]string{}
	alerts, err := sink.Attach(ctx, store, sink.Config[string]{
		Name:  "alerts",
		Codec: codec.String,
		Commit: func(_ context.Context, commit sink.Commit[string]) error {
			if _, done := database[commit.ID]; !done {
				database[commit.ID] = commit.Results
			}
			return nil
		},
	})
	check(err)
	check(alerts.Add("disk full")) // committed after the next checkpoint

	check(store.Finish(ctx))
	for _, rows := range database {
		fmt.Println(rows)
	}
	// Output: [disk full]
}

// In a job of many tasks each has a writer, and one has the committer.
func ExampleNewCommitter() {
	ctx := context.Background()
	options := cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()}
	job, err := cairn.OpenJob(ctx, options, cairn.JobOptions{Operators: []cairn.Operator{{Name: "work", Parallelism: 2, Source: true}}})
	check(err)
	defer job.Close()
	config := sink.Config[int]{Name: "numbers", Codec: codec.Int, Commit: func(_ context.Context, commit sink.Commit[int]) error {
		fmt.Println(slices.Sorted(slices.Values(commit.Results)))
		return nil
	}}

	var stores []*cairn.Store
	var writers sink.Local
	for i := range 2 {
		store, err := job.OpenTask(ctx, cairn.TaskID{Operator: "work", Index: i})
		check(err)
		defer store.Close()
		writer, err := sink.NewWriter(store, config)
		check(err)
		writers.Serve(i, writer.Answer)
		check(writer.Add(10 + i))
		stores = append(stores, store)
	}
	committer, err := sink.NewCommitter(stores[1], config, writers.Ask)
	check(err)

	for _, store := range stores {
		check(store.Finish(ctx))
	}
	last, err := job.Checkpoint()
	check(err)
	check(committer.Drain(ctx, last))
	// Output: [10 11]
}

// An engine with writers in other processes carries the messages as bytes.
func ExampleAskFunc() {
	var writer *sink.Writer[string] // in the other process

	serve := func(question []byte) ([]byte, error) {
		var request sink.Request
		if err := request.UnmarshalBinary(question); err != nil {
			return nil, err
		}
		report, err := writer.Answer(request)
		if err != nil {
			return nil, err
		}
		return report.MarshalBinary()
	}
	call := func(_ context.Context, _ int, question []byte) ([]byte, error) { return serve(question) }

	ask := func(ctx context.Context, task int, request sink.Request) (report sink.Report, err error) {
		data, err := request.MarshalBinary()
		if err == nil {
			data, err = call(ctx, task, data) // the engine's transport
		}
		if err == nil {
			err = report.UnmarshalBinary(data)
		}
		return report, err
	}

	ctx := context.Background()
	dir, err := os.MkdirTemp("", "cairn-example-")
	check(err)
	defer os.RemoveAll(dir)
	store, err := cairn.Open(ctx, cairn.Options{Location: dir})
	check(err)
	defer store.Close()
	config := sink.Config[string]{Name: "alerts", Codec: codec.String, Commit: func(_ context.Context, commit sink.Commit[string]) error {
		fmt.Println(commit.Results)
		return nil
	}}
	writer, err = sink.NewWriter(store, config)
	check(err)
	_, err = sink.NewCommitter(store, config, ask)
	check(err)
	check(writer.Add("disk full"))
	check(store.Finish(ctx))
	// Output: [disk full]
}
