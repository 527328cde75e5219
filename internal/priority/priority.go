// Package priority lets the steps of a checkpoint pass ahead of the writing of
// tables, when that has every spare core. Like the scheduler, it is process-wide.
package priority

import (
	"runtime"
	"time"

	"go.uber.org/atomic"
)

// standAside is long enough for all who yield on a core to be asleep at once.
const standAside = time.Millisecond

var unstarted atomic.Int32

// Urgent wraps a function that the caller starts at once, on a new goroutine.
func Urgent(f func()) func() {
	unstarted.Inc()
	return func() {
		unstarted.Dec()
		f()
	}
}

// Yield is for long work to call often. A new goroutine waits behind its parent,
// and only a core with nothing else to do takes it over. So for an urgent one,
// yielding is not enough.
func Yield() {
	if unstarted.Load() > 0 {
		time.Sleep(standAside)
	} else {
		runtime.Gosched()
	}
}
