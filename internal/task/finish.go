package task

import (
	"context"
	"errors"

	"github.com/cairn-state/cairn/checkpoint"
)

// Finish stores the task's last state, which stands for it in every checkpoint
// that it has not cut. Later writes are in none. After an error it may be called again.
func (t *Task) Finish(ctx context.Context) error {
	if err := context.Cause(t.life); err != nil {
		return err
	}
	if final := t.finalReport(); final != nil {
		t.config.Send(*final)
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()

	// The state belongs to no one checkpoint; nextCut is the first that can include it.
	c, err := t.capture(checkpoint.Trigger{ID: t.nextCut, Epoch: t.config.Assignment.Attempt.Epoch}, true)
	if err != nil {
		return err
	}
	report := t.report(checkpoint.Finish, t.nextCut)
	report.Holdings = &c.holdings
	if err = c.awaitHooks(ctx); err == nil {
		err = t.awaitReports(ctx)
	}
	if err == nil {
		report.State, err = t.store(ctx, c)
	}
	if err != nil {
		return errors.Join(err, t.Err())
	}
	// This is the attempt's last report, so nothing that it holds or names is ever released.
	t.Materializer.Stop()
	t.mu.Lock()
	t.final = &report
	t.mu.Unlock()
	t.config.Send(report)
	return nil
}

// Finished reports whether Finish has stored the last state.
func (t *Task) Finished() bool { return t.finalReport() != nil }

func (t *Task) finalReport() *checkpoint.Report {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.final
}
