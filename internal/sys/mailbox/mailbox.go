// Package mailbox lets one goroutine hand work to another without ever waiting for it.
package mailbox

import (
	"sync"
	"time"
)

// Signal wakes one waiter. Raises that nobody has seen yet count as one.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// capacity bounds the memory that a stuck receiver can cost.
const capacity = 4096

// Queue runs functions in order, off the caller's goroutine. It has a goroutine
// only while it has work. The zero value is ready; any goroutine may call it.
type Queue struct {
	mu      sync.Mutex
	waiting []func()
	// idle is closed when the goroutine ends; it is nil while there is none.
	idle chan struct{}
}

// Post adds a function. If too many are waiting, the oldest is dropped.
func (q *Queue) Post(call func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting[max(0, len(q.waiting)-capacity+1):], call)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.run()
	}
}

// Drain waits until everything posted so far has run, but no longer than limit:
// a function may be stuck, or be the caller.
func (q *Queue) Drain(limit time.Duration) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(limit):
		}
	}
}

func (q *Queue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		call := q.waiting[0]
		q.waiting = q.waiting[1:]
		q.mu.Unlock()
		call()
		q.mu.Lock()
	}
	close(q.idle)
	q.waiting, q.idle = nil, nil
}
