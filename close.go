package cairn

import (
	"context"
	"errors"
	"time"

	"github.com/cairn-state/cairn/internal/message"
)

// closePatience is how long a Close waits for the program's own code, which may be stuck or be the caller.
const closePatience = 2 * time.Second

// Close frees the store. It takes no checkpoint, and gives up those that have not
// been waited for. Calling it again does nothing.
func (s *Store) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	s.halt(ErrClosed)
	_ = s.awaitReports(context.Background()) // only its context could fail it
	for _, h := range s.attached() {
		if h.Close != nil {
			h.Close()
		}
	}
	s.send(s.report(message.Close, s.nextCut))
	err := s.release()
	if s.standalone {
		return errors.Join(err, s.job.Close())
	}
	if s.job == nil {
		s.env.events.Drain(closePatience)
	}
	return err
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
