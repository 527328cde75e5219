package timeline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/timeline"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An instant that a crash left in flight is rolled back by the next owner.
func ExampleTimeline() {
	ctx := context.Background()
	line, err := timeline.New(storage.NewMemory(), timeline.Options{})
	check(err)

	instant := sink.Instant{Stream: "orders", Epoch: 1, Number: 2} // from Writer.Instant
	check(line.TakeOver(ctx, instant))
	check(line.Begin(ctx, instant))

	horizon := sink.Instant{Stream: "orders", Epoch: 2, Number: 2} // given to Open and Tidy after the restore
	check(line.TakeOver(ctx, horizon))
	check(line.Rollback(ctx, horizon))
	entry, err := line.Get(ctx, instant)
	check(err)
	fmt.Println(entry.State)
	// Output: cancelled
}
