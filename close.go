package cairn

import (
	"context"
	"errors"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/message"
)

// closePatience is how long one step of a Close waits for the program's own code,
// which may be stuck or be the caller. The step then goes on in the background.
const closePatience = 2 * time.Second

// Close frees the store. It takes no checkpoint, and gives up those that have not
// been waited for. It returns within seconds, even if storage, a hook or a listener
// hangs. Any goroutine may call it, and the owner's calls then give ErrClosed.
// Calling it again does nothing.
func (s *Store) Close() (err error) {
	s.closing.once(func() {
		s.halt(ErrClosed)
		patiently(s.closeHooks)
		patiently(func() { s.send(s.report(message.Close, s.NextCut())) })
		err = s.releaseWhenIdle()
	})
	if s.standalone {
		return errors.Join(err, s.job.Close())
	}
	if s.job == nil {
		s.env.events.Drain(closePatience)
	}
	return err
}

func (s *Store) closeHooks() {
	s.cutting.Shut(ErrClosed)
	_ = s.awaitReports(context.Background()) // only its context could fail it
	for _, h := range s.attached() {
		if h.Close != nil {
			h.Close()
		}
	}
}

// releaseWhenIdle frees no memory under a call that the owner is still in.
func (s *Store) releaseWhenIdle() error {
	idle, released := make(chan struct{}), make(chan error, 1)
	go func() {
		s.states.Guard().Shut(ErrClosed)
		defer s.states.Guard().Leave()
		close(idle)
		released <- s.release()
	}()
	if !closedSoon(idle) {
		return errors.New("a call on the store has not returned; the store is freed when it does")
	}
	return <-released
}

// patiently runs a step that may hang, and waits for it for closePatience.
func patiently(step func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		step()
	}()
	closedSoon(done)
}

func closedSoon(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-time.After(closePatience):
		return false
	}
}

// closing lets the first call of Close do the work, while the others wait for it.
type closing struct{ done atomic.Pointer[chan struct{}] }

func (c *closing) begun() bool { return c.done.Load() != nil }

func (c *closing) once(work func()) {
	done := make(chan struct{})
	if c.done.CompareAndSwap(nil, &done) {
		defer close(done)
		work()
	} else {
		<-*c.done.Load()
	}
}

// halt ends the attempt from any goroutine, without waiting.
func (s *Store) halt(cause error) {
	s.end(cause)
	s.materializer.Stop()
	s.keyed.Backend.Interrupt(cause)
	s.due.Raise()
}

// release closes whatever restore opened.
func (s *Store) release() error {
	var failures []error
	if s.states != nil {
		s.states.Close()
	}
	if s.materializer != nil {
		s.materializer.Close()
	}
	if s.keyed != nil {
		failures = append(failures, s.keyed.Close())
	}
	if s.dir != nil {
		failures = append(failures, s.dir.Close())
	}
	return errors.Join(failures...)
}
