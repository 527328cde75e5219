package lsm

import (
	"runtime"
	"time"
)

const yieldEvery = 32 << 10

// turn lets other goroutines run while a table is being written. With a writer on every
// core, the owner would wait out their time slices whenever it had lost its own.
type turn struct {
	unyielded int
	// until is how long the writer may go on without yielding.
	until time.Time
}

func (t *turn) wrote(size int) {
	if t.unyielded += size; t.unyielded < yieldEvery {
		return
	}
	t.unyielded = 0
	if start := time.Now(); !start.Before(t.until) {
		runtime.Gosched()
		// Goroutines that use their whole slices would starve it, so a wait earns it half as long a run.
		t.until = start.Add(time.Since(start) * 3 / 2)
	}
}
