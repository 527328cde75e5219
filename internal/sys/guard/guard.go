// Package guard catches two goroutines in something that is meant for one.
package guard

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"
)

// ErrConcurrentUse is the error of a call that found another one under way.
var ErrConcurrentUse = errors.New("concurrent use of a store: another goroutine is in a call, or a codec or clock has called back; " +
	"give the store one goroutine, or lock it for reads as well as writes")

// Guard admits one call at a time, and refuses others instead of making them wait.
// The zero value is ready.
type Guard struct {
	busy    uint32
	closing atomic.Pointer[error]
}

// Enter admits a call, which must then Leave.
func (g *Guard) Enter() error {
	if g.take() {
		return nil
	}
	return g.refusal()
}

func (g *Guard) take() bool { return atomic.CompareAndSwapUint32(&g.busy, 0, 1) }

// Leave ends a call, or lets others in while it runs a callback.
func (g *Guard) Leave() { atomic.StoreUint32(&g.busy, 0) }

//go:noinline
func (g *Guard) refusal() error {
	if err := g.closing.Load(); err != nil {
		return *err
	}
	return ErrConcurrentUse
}

// Await is Enter for a caller that cannot be turned away, such as one that is back
// from a callback. It waits for the call under way.
func (g *Guard) Await() {
	const spins = 100
	for tries := 0; !g.take(); tries++ {
		if tries < spins {
			runtime.Gosched()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

// Shut is Await for a closer: the calls that it keeps out get err, since they are not at fault.
func (g *Guard) Shut(err error) {
	g.closing.Store(&err)
	g.Await()
}

// Outside runs a callback of an admitted call, and lets it make calls of its own.
func (g *Guard) Outside(callback func() error) error {
	g.Leave()
	defer g.Await()
	return callback()
}
