package task

import (
	"cmp"
	"fmt"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/ref"
)

// maxWaitingTriggers is as many as a coordinator has in flight; older ones have ended.
const maxWaitingTriggers = 64

// Receive takes a command from the coordinator. It never blocks on the owner or calls Send.
func (t *Task) Receive(command checkpoint.Command) {
	if !t.sameEpoch(command.Epoch) {
		return
	}
	switch {
	case command.Trigger != nil:
		t.learnCompleted(command.Trigger.Completed)
		t.mu.Lock()
		t.triggers = append(t.triggers[max(0, len(t.triggers)-maxWaitingTriggers+1):], *command.Trigger)
		t.mu.Unlock()
		t.Due.Raise()
	case command.Completed != nil:
		t.learnCompleted(command.Completed)
	case command.Aborted != nil:
		t.mu.Lock()
		defer t.mu.Unlock()
		if c := t.inFlight[*command.Aborted]; c != nil {
			c.cancel()
		}
	case command.Halt != nil && command.Halt.Attempt == t.config.Assignment.Attempt:
		t.halt(cmp.Or(command.Halt.Cause.Err(), checkpoint.ErrStaleAttempt))
	}
}

// sameEpoch also halts a task that has outlived its coordinator: the new one
// may have deleted the task's base, so nothing but a restore is safe.
func (t *Task) sameEpoch(epoch ref.Epoch) bool {
	own := t.config.Assignment.Attempt.Epoch
	if epoch > own {
		t.halt(fmt.Errorf("%w: the coordinator is in epoch %d, and this task in %d", checkpoint.ErrStaleAttempt, epoch, own))
	}
	return epoch == own
}

// learnCompleted passes on a completion that is news.
func (t *Task) learnCompleted(id *ref.CheckpointID) {
	t.mu.Lock()
	news, hooks := id != nil && (t.completed == nil || *id > *t.completed), t.hooks
	if news {
		t.completed = id
	}
	t.mu.Unlock()
	if !news {
		return
	}
	t.Materializer.Completed(*id)
	for _, h := range hooks {
		if h.Completed != nil {
			h.Completed(*id)
		}
	}
}

// RunDue takes the cuts that the coordinator has asked for, and a step of other
// upkeep. It returns the triggers, even after an error.
func (t *Task) RunDue() ([]checkpoint.Trigger, error) {
	triggers, err := t.CutWaiting()
	if err = cmp.Or(err, t.Err()); err != nil {
		return triggers, err
	}
	return triggers, t.Raw.RunDue()
}

// CutWaiting takes the cuts that the coordinator has asked for, and returns their triggers.
func (t *Task) CutWaiting() (cut []checkpoint.Trigger, err error) {
	t.mu.Lock()
	waiting := t.triggers
	t.triggers = nil
	t.mu.Unlock()
	for _, trigger := range waiting {
		if trigger.ID >= t.nextCut {
			err = cmp.Or(err, t.Cut(trigger))
			if t.finalReport() == nil {
				cut = append(cut, trigger)
			}
		}
	}
	return cut, err
}
