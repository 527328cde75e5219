package filesink_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func printCommitted(dir string) {
	names, err := filepath.Glob(filepath.Join(dir, "out", "*.csv"))
	check(err)
	fmt.Println(len(names), "committed")
	for _, name := range names {
		content, err := os.ReadFile(name)
		check(err)
		fmt.Print(string(content))
	}
}

func ExampleAttach() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "cairn-example-")
	check(err)
	defer os.RemoveAll(dir)
	store, err := cairn.Open(ctx, cairn.Options{Location: filepath.Join(dir, "state")})
	check(err)
	defer store.Close()

	out, err := storage.NewDir(filepath.Join(dir, "out"))
	check(err)
	files, err := filesink.Attach(ctx, store, filesink.Config{Name: "counts", Storage: out, Suffix: ".csv"})
	check(err)

	_, err = fmt.Fprintln(files, "stone,7") // appears once a checkpoint has completed
	check(err)
	printCommitted(dir)
	check(store.Finish(ctx)) // takes the last checkpoint, and waits for its output
	printCommitted(dir)
	// Output:
	// 0 committed
	// 1 committed
	// stone,7
}

// Two writers, the first of which also hosts the committer.
func ExampleNewCommitter() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "cairn-example-")
	check(err)
	defer os.RemoveAll(dir)
	job, err := cairn.OpenJob(ctx, cairn.Options{Location: filepath.Join(dir, "state")}, cairn.JobOptions{
		Operators: []cairn.Operator{{Name: "write", Parallelism: 2, Source: true}},
	})
	check(err)
	defer job.Close()
	out, err := storage.NewDir(filepath.Join(dir, "out"))
	check(err)
	config := filesink.Config{Storage: out, Suffix: ".csv"}
	stores := make([]*cairn.Store, 2)
	for i := range stores {
		stores[i], err = job.OpenTask(ctx, cairn.TaskID{Operator: "write", Index: i})
		check(err)
		defer stores[i].Close()
	}

	var writers sink.Local
	for i, store := range stores {
		writer, err := filesink.NewWriter(store, config)
		check(err)
		writers.Serve(i, writer.Answer)
		_, err = fmt.Fprintf(writer, "task,%d\n", i)
		check(err)
	}
	committer, err := filesink.NewCommitter(stores[0], config, writers.Ask)
	check(err)

	for _, store := range stores {
		check(store.Finish(ctx)) // the end of its input; the store stays open
	}
	last, err := job.Checkpoint()
	check(err)
	check(committer.Drain(ctx, last))
	printCommitted(dir)
	// Output:
	// 2 committed
	// task,0
	// task,1
}
