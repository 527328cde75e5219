package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/message"
)

var errFinished = fmt.Errorf("no checkpoint can hold what is written after Finish: %w", ErrStopped)

// Finish says that the task has reached the end of its input, and waits until its
// last state is stored. That state stands for the task in all later checkpoints,
// so later writes give ErrStopped. A standalone store also completes the last
// checkpoint, and waits until its output is committed.
func (s *Store) Finish(ctx context.Context) error {
	if err := s.storeFinalState(ctx); err != nil || !s.standalone {
		return err
	}
	pending, err := s.job.Checkpoint()
	if err != nil {
		return err
	}
	return s.drain(ctx, pending)
}

// storeFinalState may be called again after an error.
func (s *Store) storeFinalState(ctx context.Context) error {
	if err := context.Cause(s.life); err != nil {
		return err
	}
	if final := s.finalReport(); final != nil {
		s.send(*final)
		return nil
	}
	if err := s.cutting.Enter(); err != nil {
		return err
	}
	defer s.cutting.Leave()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	// The state belongs to no one checkpoint; this is the first that can include it.
	first := s.NextCut()
	c, err := s.capture(Trigger{ID: first, Epoch: s.info.Attempt.Epoch}, true)
	if err != nil {
		return err
	}
	report := s.report(message.Finish, first)
	report.Holdings, report.Purged = &c.holdings, s.followsPurge(first)
	if err = c.awaitHooks(ctx); err == nil {
		err = s.awaitReports(ctx)
	}
	if err == nil {
		report.State, err = s.store(ctx, c)
	}
	if err != nil {
		return errors.Join(err, s.Err())
	}
	// No cut or fold follows this report, so nothing that it holds or names is ever released.
	s.materializer.Stop()
	s.states.Freeze(errFinished)
	s.mu.Lock()
	s.final = &report
	s.mu.Unlock()
	s.send(report)
	return nil
}

func (s *Store) finalReport() *message.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.final
}
