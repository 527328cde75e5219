package kafka

import (
	"cmp"
	"context"
)

// always is for a select that must not wait.
var always = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

// loop handles records and timers until the session ends, and returns why.
func (s *session[S]) loop() error {
	for s.attend() == nil {
		s.interleaved = false
		lane, err := s.step()
		switch {
		case err != nil:
			// If the session ended between two timers, the handler's error only echoes that.
			s.ended = cmp.Or(s.ended, err)
		case lane >= 0:
			if len(s.lanes[lane].records) == 0 {
				s.readers[lane].room.Raise()
			}
			if s.skipped[s.current] {
				s.keepSkip()
			}
		case s.ended == nil && !s.interleaved:
			if _, s.ended = s.pace(); s.ended == nil {
				s.await(nil)
			}
		}
	}
	if s.tenure.stopped.Load() {
		s.committer.commit(s.ctx)
	}
	return s.ended
}

// keepSkip waits for a checkpoint past a skipped record, or each further bad one would bring back all before it.
func (s *session[S]) keepSkip() {
	pending, err := s.store.Checkpoint(s.ctx)
	if err == nil {
		_, err = pending.Wait(s.ctx)
	}
	if s.warn("the checkpoint after a skipped record failed", err); err == nil {
		delete(s.skipped, s.current)
	}
}

// attend runs between any two records or timers, and does whatever else is due. It
// waits while output is piling up, and returns an error once the session has ended.
func (s *session[S]) attend() error {
	for s.ended == nil {
		if s.ctx.Err() != nil {
			s.ended = context.Cause(s.ctx)
			break
		}
		full, err := s.pace()
		if s.ended = err; err != nil {
			break
		}
		if full {
			s.await(nil)
			continue
		}
		// A select for each record would cost more than handling it.
		if len(s.store.Due())+len(s.batches) > 0 || s.tenure.wanted.Load() > 0 {
			s.await(always)
		}
		break
	}
	return s.ended
}

// await deals with one event, or with none if orElse is ready. With nil it waits.
func (s *session[S]) await(orElse <-chan struct{}) {
	s.interleaved = true
	select {
	case <-orElse:
	case <-s.pacer.alarm:
	case <-s.ctx.Done():
		s.ended = context.Cause(s.ctx)
	case <-s.tenure.leaving:
		s.unlessLost(func() {
			s.checkpointAndLeave()
			s.ended = errLeft
		})
	case <-s.store.Due():
		s.unlessLost(s.runDue)
	case call := <-s.tenure.calls:
		call(s)
		s.ended = cmp.Or(s.ended, s.store.Err())
	case b := <-s.batches:
		if s.receive(b); len(b.records) == 0 {
			s.readers[b.lane].room.Raise()
		}
	}
}

// unlessLost is needed because a select chooses at random, and nothing may be cut after a loss.
func (s *session[S]) unlessLost(action func()) {
	if s.ended = context.Cause(s.ctx); s.ended == nil {
		action()
	}
}

func (s *session[S]) runDue() {
	s.clockDue = true
	// A cut that fails has been counted and logged; the store says when it has had enough.
	if triggers, err := s.store.RunDue(); err != nil && (len(triggers) == 0 || s.store.Err() != nil) {
		s.ended = err
	}
	s.ended = cmp.Or(s.ended, s.outbox.broken)
}
