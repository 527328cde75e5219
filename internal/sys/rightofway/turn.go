package rightofway

import (
	"runtime"
	"time"
)

const (
	// stepSize is the bytes of work between two looks at the way, and shortestRun the time between two yields.
	stepSize    = 32 << 10
	shortestRun = 200 * time.Microsecond
)

// Turn paces the bulk work of one goroutine. It gives way, and in between it yields: otherwise the start
// of a checkpoint, or an owner that has lost its core, would wait out the work's time slice.
type Turn struct {
	way  *Way
	done int
	// until is how long the work may go on without yielding.
	until time.Time
}

// NewTurn returns a turn for one goroutine. It looks at the way at once, since many short jobs add up.
func (w *Way) NewTurn() *Turn { return &Turn{way: w, done: stepSize} }

// Did is called after each small step, with the bytes that it dealt with.
func (t *Turn) Did(bytes int) {
	if t.done += bytes; t.done >= stepSize {
		t.pause()
	}
}

func (t *Turn) pause() {
	t.done = 0
	t.way.Give()
	if start := time.Now(); !start.Before(t.until) {
		runtime.Gosched()
		// Goroutines that use their whole slices would starve it, so a wait earns it half as long a run.
		t.until = start.Add(max(shortestRun, time.Since(start)*3/2))
	}
}
