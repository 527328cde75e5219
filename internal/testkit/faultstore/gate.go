package faultstore

import (
	"context"
	"sync"

	"go.uber.org/atomic"
)

// Gate holds one call back until it is opened, whatever the call's context says.
type Gate struct {
	// Reached is closed when the call has arrived, and Passed when it has been carried out.
	Reached, Passed chan struct{}
	// Open lets the call go on. It may be called again.
	Open func()
}

// Hold replaces the hook with one that holds back the next op on a name with the given prefix.
func (s *Store) Hold(op Op, prefix string) *Gate {
	opened := make(chan struct{})
	gate := &Gate{Reached: make(chan struct{}), Passed: make(chan struct{}), Open: sync.OnceFunc(func() { close(opened) })}
	var taken atomic.Bool
	s.SetHook(func(_ context.Context, call Call) error {
		if call.Is(op, prefix) && !taken.Swap(true) {
			close(gate.Reached)
			<-opened
			defer close(gate.Passed)
		}
		return call.Do()
	})
	return gate
}
