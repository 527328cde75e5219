package cairn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

// cut is the task's state at one instant, not yet stored.
type cut struct {
	holdings registry.Holdings
	keyed    *changelog.Cut
	// state lacks its parts.
	state manifests.TaskState
	spill *spill
	waits []func(context.Context) error

	// saving is the copy for a savepoint, and putSaved stores a further file of it.
	saving   *savepoint.Savepoint
	putSaved objects.PutFunc

	// cancel gives the cut up, and reported is closed once the coordinator has been told how it ended.
	cancel   context.CancelFunc
	reported chan struct{}
}

// Cut captures the task's state at a barrier, and returns while it is uploaded.
// Call it once the trigger has arrived on every input, then send the trigger on.
// A trigger that is repeated, or older than one already cut, is ignored.
func (s *Store) Cut(trigger Trigger) error {
	if trigger == (Trigger{}) {
		return errors.New("the trigger is empty; pass on one that a source's RunDue returned")
	}
	if err := s.cutting.Enter(); err != nil {
		return err
	}
	defer s.cutting.Leave()
	return s.cut(trigger)
}

func (s *Store) cut(trigger Trigger) error {
	started := time.Now()
	if !s.admit(trigger) {
		return s.Err()
	}
	c, err := s.capture(trigger, false)
	if err != nil {
		s.decline(trigger.ID, s.holder.Holdings(), checkpoint.TaskFailed, err)
		return err
	}
	ctx, cancel := context.WithTimeout(s.life, sealed.Open(trigger).Timeout)
	// A savepoint is bulk work itself, so only a plain checkpoint gets the right of way.
	if target := sealed.Open(trigger).Savepoint; target == nil {
		s.wayClaim.begin(trigger.ID)
	} else if err := s.startSavepoint(ctx, trigger.ID, target, c); err != nil {
		cancel()
		s.decline(trigger.ID, c.holdings, checkpoint.SavepointFailed, err)
		return s.Err() // a bad destination is for whoever asked to hear of, and must not end the task
	}

	c.cancel, c.reported = cancel, make(chan struct{})
	s.mu.Lock()
	s.inFlight[trigger.ID] = c
	if trigger.IsStop() {
		s.stopCut = &trigger.ID
	}
	s.mu.Unlock()
	go func() {
		defer close(c.reported)
		defer cancel()
		s.acknowledge(ctx, trigger, c)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.inFlight, trigger.ID)
	}()
	s.lastPause.Store(time.Since(started))
	return nil
}

// NextCut returns the lowest ID that the store's next cut can have, and so the
// first checkpoint that can include a write made now.
func (s *Store) NextCut() CheckpointID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nextCut
}

// Decline refuses a barrier, in place of Cut. It counts as a failed checkpoint.
func (s *Store) Decline(trigger Trigger, cause error) {
	if s.admit(trigger) {
		s.decline(trigger.ID, s.holder.Holdings(), checkpoint.Declined, cause)
	}
}

// admit reports whether the task owes the coordinator an answer to a trigger.
func (s *Store) admit(trigger Trigger) bool {
	if s.closing.begun() || !s.sameEpoch(trigger.Epoch) {
		return false
	}
	s.learnCompleted(sealed.Open(trigger).Completed)
	if final := s.finalReport(); final != nil {
		s.send(*final) // the coordinator may not have it
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if trigger.ID < s.nextCut {
		return false
	}
	s.nextCut = trigger.ID + 1
	return true
}

// capture is all of a cut that happens on the owner's goroutine.
func (s *Store) capture(trigger Trigger, final bool) (c *cut, err error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	c = &cut{}
	for _, h := range s.attached() {
		if h.Cut == nil {
			continue
		}
		if wait, err := h.Cut(trigger, final); err != nil {
			return nil, err
		} else if wait != nil {
			c.waits = append(c.waits, wait)
		}
	}
	if err := s.states.Guard().Enter(); err != nil {
		return nil, err
	}
	defer s.states.Guard().Leave()
	if c.state.Unkeyed, err = s.states.Snapshot(); err != nil {
		return nil, err
	}
	c.spill = s.spills.at(s.holder, c.state.Unkeyed.Lists)
	c.holdings, c.state.Schedule = s.holder.Holdings(), s.materializer.Schedule()
	if c.keyed, err = s.keyed.Backend.Cut(); err != nil {
		return nil, err
	}
	if trigger.IsCheckpoint() {
		s.materializer.Cut(trigger.ID, c.keyed)
	}
	c.state.NextMaterialization = s.materializer.Next()
	return c, nil
}

func (s *Store) startSavepoint(ctx context.Context, id CheckpointID, target *message.SavepointTarget, c *cut) (err error) {
	// The coordinator runs one at a time, so it has given up the last one even if no notice said so.
	if s.saving != nil {
		s.saving.Cancel()
	}
	var destination storage.Storage
	if destination, err = s.env.destination(ctx, target); err != nil {
		return fmt.Errorf("savepoint destination %s: %w", target.Location, err)
	}
	if target.Stop {
		s.env.receipts.Stopping(id, destination)
	}
	prefix := fmt.Sprintf("%s-%d-", target.ID, s.info.Attempt.Number)
	c.putSaved = objects.Numbered(destination, prefix+"lists-")
	c.saving, err = savepoint.Start(ctx, savepoint.Config{
		Backend: s.keyed.Backend, Materializer: s.materializer, Format: s.env.Delegate.Format(), Groups: s.info.Groups,
		Canonical: target.Canonical, Destination: destination, Prefix: prefix,
	})
	s.saving, c.state.NextMaterialization = c.saving, s.materializer.Next()
	return err
}
