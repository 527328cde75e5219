package demo

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn"
)

// An idle job repeats its latest checkpoint at every interval, which is no news.
func ExampleProgress_CheckpointEnded() {
	progress := Progress{lines: rate.Sometimes{Every: 1}}
	progress.CheckpointEnded(cairn.Result{ID: 7, Duration: time.Millisecond}, nil)
	progress.CheckpointEnded(cairn.Result{ID: 7, Unchanged: true}, nil)
	// Output: row      0  checkpoint 7 took 1ms
}
