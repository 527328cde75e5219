package flow_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

type Sale struct {
	Shop      string
	Cents, At int64
}

type Hour = window.Result[string, Sale]

func hourlySales(job *flow.Job, source flow.Source[Sale]) *flow.Stream[Hour] {
	byShop := flow.KeyBy(flow.Read(job, "sales", source), codec.String, func(s Sale) string { return s.Shop })
	return flow.Process(byShop, "hourly", func(store *cairn.Store, emit func(Hour) error) (flow.Stage[string, Sale], error) {
		return window.Reduce(store, "sums", codec.String, window.Tumbling(time.Hour), codec.Struct[Sale](),
			func(a, b Sale) Sale { return Sale{Cents: a.Cents + b.Cents} }, emit,
			func(late window.Late[string, Sale]) error { return fmt.Errorf("too late: %v", late.Value) })
	})
}

func Example() {
	dir, err := os.MkdirTemp("", "sales")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	out, err := storage.NewDir(filepath.Join(dir, "out"))
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	source := flow.Slice([]Sale{{"north", 250, 0}, {"north", 100, 1000}}, func(s Sale) int64 { return s.At })

	var job flow.Job
	hourlySales(&job, source).ToFiles(filesink.Config{Storage: out, Suffix: ".txt"}, func(w io.Writer, h Hour) error {
		_, err := fmt.Fprintln(w, h.Key, h.Start, h.Value.Cents)
		return err
	})
	err = job.Run(ctx, cairn.Options{Location: filepath.Join(dir, "state")})
	if err != nil {
		log.Fatal(err)
	}

	files, _ := filepath.Glob(filepath.Join(dir, "out", "*.txt"))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		fmt.Printf("%s", content)
	}
	// Output: north 0 350
}

func ExampleJob_Test() {
	ctx := context.Background()
	sales := []Sale{{"north", 250, 0}, {"north", 100, 1000}, {"north", 75, 3_600_000}}

	var job flow.Job
	var got []int64
	hourlySales(&job, flow.Slice(sales, func(s Sale) int64 { return s.At })).Each(func(h Hour) error {
		got = append(got, h.Value.Cents)
		return nil
	})
	err := job.Test(ctx)

	fmt.Println(got, err)
	// Output: [350 75] <nil>
}

func ExampleStageFunc() {
	var job flow.Job
	words := flow.Read(&job, "words", flow.Slice([]string{"stone", "moss", "stone"}, nil))
	byWord := flow.KeyBy(words, codec.String, func(word string) string { return word })
	flow.Process(byWord, "count", func(store *cairn.Store, emit func(string) error) (flow.Stage[string, string], error) {
		counts, err := state.NewValue(store, "counts", codec.String, codec.Int)
		return flow.StageFunc[string, string](func(word string, _ int64, _ string) error {
			n, _, err := counts.Get(word)
			if err == nil {
				err = counts.Set(word, n+1)
			}
			if err == nil {
				err = emit(fmt.Sprint(word, " ", n+1))
			}
			return err
		}), err
	}).Each(func(line string) error {
		_, err := fmt.Println(line)
		return err
	})
	if err := job.Test(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// stone 1
	// moss 1
	// stone 2
}
