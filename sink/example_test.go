package sink_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/sink"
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
