package cairn

import (
	"cmp"
	"fmt"

	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
)

// maxWaitingTriggers is as many as a coordinator has in flight; older ones have ended.
const maxWaitingTriggers = 64

// Receive takes a command for a task whose job is in another process. It does not block, and sends no report.
func (s *Store) Receive(command Command) { s.receive(sealed.Open(command)) }

func (s *Store) receive(command message.Command) {
	if !s.sameEpoch(command.Epoch) {
		return
	}
	switch {
	case command.Trigger != nil:
		s.learnCompleted(command.Trigger.Completed)
		s.mu.Lock()
		s.triggers = append(s.triggers[max(0, len(s.triggers)-maxWaitingTriggers+1):], carried(*command.Trigger))
		s.mu.Unlock()
		s.due.Raise()
	case command.Completed != nil:
		s.learnCompleted(command.Completed)
	case command.Aborted != nil:
		s.wayClaim.end(*command.Aborted)
		s.mu.Lock()
		defer s.mu.Unlock()
		if c := s.inFlight[*command.Aborted]; c != nil {
			c.cancel()
		}
	case command.Halt != nil && command.Halt.Attempt == s.info.Attempt:
		s.halt(cmp.Or(command.Halt.Cause.Err(), ErrStaleAttempt))
	}
}

// carried returns a trigger as engines see it.
func carried(body message.Trigger) Trigger {
	trigger := sealed.In[Trigger](body)
	trigger.ID, trigger.Epoch = body.ID, body.Epoch
	return trigger
}

// sameEpoch also halts a task that has outlived its coordinator: the new one
// may have deleted the task's base, so nothing but a restore is safe.
func (s *Store) sameEpoch(epoch ref.Epoch) bool {
	own := s.info.Attempt.Epoch
	if epoch > own {
		s.halt(fmt.Errorf("%w: the coordinator is in epoch %d, and this task in %d", ErrStaleAttempt, epoch, own))
	}
	return epoch == own
}

// learnCompleted passes on a completion that is news.
func (s *Store) learnCompleted(id *CheckpointID) {
	s.mu.Lock()
	news, hooks := id != nil && (s.completed == nil || *id > *s.completed), s.hooks
	if news {
		s.completed = id
	}
	if news && s.stopCut != nil && *s.stopCut == *id {
		s.states.Freeze(fmt.Errorf("no checkpoint can hold what is written after a stop: %w", ErrStopped))
	}
	s.mu.Unlock()
	if !news {
		return
	}
	s.wayClaim.end(*id)
	s.materializer.Completed(*id)
	for _, h := range hooks {
		if h.Completed != nil {
			h.Completed(*id)
		}
	}
}

// Due fires when the owner should call RunDue: for a trigger, a TTL sweep or a
// failure. It also fires when a processing-time timer comes due.
func (s *Store) Due() <-chan struct{} { return s.due }

// RunDue takes the cuts that the coordinator has asked of this source, and a short
// step of the TTL sweep. Call it between records. The task of a job must send the
// returned triggers downstream, as barriers, before any further record.
func (s *Store) RunDue() ([]Trigger, error) {
	if err := s.cutting.Enter(); err != nil {
		return nil, err
	}
	defer s.cutting.Leave()
	triggers, err := s.cutWaiting()
	if err = cmp.Or(err, s.Err()); err != nil || s.states.Frozen() != nil {
		return triggers, err
	}
	if err := s.states.Guard().Enter(); err != nil {
		return triggers, err
	}
	defer s.states.Guard().Leave()
	return triggers, s.states.RunDue()
}

// cutWaiting takes the cuts that the coordinator has asked for, and returns their triggers. It needs s.cutting.
func (s *Store) cutWaiting() (cut []Trigger, err error) {
	s.mu.Lock()
	waiting := s.triggers
	s.triggers = nil
	s.mu.Unlock()
	for _, trigger := range waiting {
		if trigger.ID >= s.NextCut() {
			err = cmp.Or(err, s.cut(trigger))
			if s.finalReport() == nil {
				cut = append(cut, trigger)
			}
		}
	}
	return cut, err
}
