// Package rightofway lets checkpoints go ahead of bulk work, such as compactions and the upload of a base.
//
// A checkpoint is a chain of short steps. With bulk work on every spare core and in the disk's
// queue, each would wait out a time slice or a long write. So that work stands still meanwhile,
// though never for long. Any goroutine may call the package.
package rightofway

import (
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/statebackend"
)

const (
	// longestHold is ample for a local disk. A slower checkpoint is waiting for something else.
	longestHold = 50 * time.Millisecond
	// workPerHold is how many times as long as a hold the bulk work must have had before it.
	workPerHold = 8
	pollEvery   = time.Millisecond
)

// Way is what the stores of one budget compete for. The zero value is clear.
type Way struct {
	claiming sync.Mutex
	latest   atomic.Pointer[hold]
}

// hold is a period in which bulk work waits, so long as it has a claim.
type hold struct {
	start, end time.Time
	claims     atomic.Int64
}

// covers has two bounds, since tests with clocks of their own may share a budget.
func (h *hold) covers(now time.Time) bool { return !now.Before(h.start) && now.Before(h.end) }

// Of returns the way of a budget.
func Of(budget *statebackend.Budget) *Way { return statebackend.Shared[Way](budget) }

// Claim holds up bulk work until release is called. A claim that is never released runs out.
func (w *Way) Claim() (release func()) {
	w.claiming.Lock()
	defer w.claiming.Unlock()
	now, h := time.Now(), w.latest.Load()
	if h == nil || !h.covers(now) {
		length := longestHold
		if h != nil {
			length = min(length, now.Sub(h.end).Abs()/workPerHold)
		}
		h = &hold{start: now, end: now.Add(length)}
		w.latest.Store(h)
	}
	h.claims.Inc()
	return sync.OnceFunc(func() { h.claims.Dec() })
}

// Give is for bulk work to call between small steps. It returns when the way is clear.
func (w *Way) Give() {
	for h := w.latest.Load(); h != nil && h.claims.Load() > 0 && h.covers(time.Now()); {
		time.Sleep(min(pollEvery, time.Until(h.end)))
	}
}
