package flink_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/storage"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, err := storage.NewDir("testdata/v2.2-kryo/savepoint")
	if err != nil {
		log.Fatal(err)
	}
	savepoint, err := flink.Open(ctx, dir, flink.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, operator := range savepoint.Operators {
		for _, state := range operator.States {
			fmt.Println(operator.Label(), state.Name, state.Kind, state.Value)
		}
		lists := flink.Scan{Want: func(state *flink.State) bool { return state.Kind == flink.ListState }}
		for entry, err := range operator.Entries(ctx, lists) {
			if err != nil {
				log.Fatal(err)
			}
			if entry.Key.Text() == "alice" {
				fmt.Println("  alice:", entry.Index, entry.Value.Text())
			}
		}
	}
	// Output:
	// small _timer_state/event_user-timers event_timer long
	// small _timer_state/processing_user-timers processing_timer long
	// small kryo-value value kryo(fixtures.Keyed$Legacy)
	// small long-value value long
	// small string-list list string
	//   alice: 0 🙂한
	//   alice: 1 b b
	// source SourceReaderState operator_list bytes
}
