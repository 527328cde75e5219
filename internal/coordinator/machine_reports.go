package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/statebackend"
)

// receive takes a task's report. Repeats, and reports for cuts that have ended, do no harm.
func (m *machine) receive(report message.Report, now time.Time) error {
	slot, err := m.live(report.Task, report.Attempt)
	if err != nil {
		return err
	}
	if err := report.Validate(m.tasks[slot].groups); err != nil {
		return fmt.Errorf("the report of task %s: %w", report.Task, err)
	}
	if report.Purged && (m.purged == nil || *m.purged < report.Checkpoint) {
		m.purged = &report.Checkpoint
	}
	c := m.find(report.Checkpoint)
	awaited := c != nil && c.phase == collecting && c.shares[slot] == nil
	switch report.Kind {
	case message.Acknowledge:
		if awaited && (c.trigger.IsCheckpoint() && report.State == nil || c.trigger.Savepoint != nil && report.Saved == nil) {
			return fmt.Errorf("the acknowledgement of task %s lacks its state", report.Task)
		}
		if awaited {
			m.accept(c, slot, share{report.State, report.Saved}, now)
		}
	case message.Decline:
		if awaited {
			m.abort(c, &checkpoint.Failure{Reason: checkpoint.Reason(report.Reason), Task: &report.Task, Err: report.Cause.Err()}, now)
		}
		// A sink can be the first to meet a successor, and then no cut gets as far as a commit. A record finds out.
		if errors.Is(report.Cause.Err(), checkpoint.ErrFenced) && m.writing == nil && m.err == nil {
			m.write(m.head)
		}
	case message.Finish:
		m.finish(slot, report, now)
	case message.Close:
		m.closeTask(slot, now)
	case message.Release:
		m.registry.ReleaseBefore(report.Attempt, report.Checkpoint, *report.Holdings)
		m.out.garbage = true
		return nil
	}
	// Files may have been written for a savepoint after it was purged.
	m.out.sweep = m.out.sweep || c == nil && (report.Saved != nil || checkpoint.Reason(report.Reason) == checkpoint.SavepointFailed)
	if report.Holdings != nil {
		m.registry.Release(report.Attempt, report.Checkpoint, *report.Holdings)
	}
	return nil
}

// awaiting returns the cuts that still need a share from a task.
func (m *machine) awaiting(slot int) []*cut {
	return slices.DeleteFunc(slices.Clone(m.cuts), func(c *cut) bool { return c.phase != collecting || c.shares[slot] != nil })
}

func (m *machine) finish(slot int, report message.Report, now time.Time) {
	t := &m.tasks[slot]
	if t.status == finished {
		return
	}
	t.status, t.final, t.finalFrom = finished, new(*report.State), report.Checkpoint
	t.final.Finished = true
	for _, c := range m.awaiting(slot) {
		if c.trigger.ID >= t.finalFrom {
			m.accept(c, slot, share{t.final, t.final}, now)
		}
	}
}

func (m *machine) closeTask(slot int, now time.Time) {
	t := &m.tasks[slot]
	if t.status == finished {
		return
	}
	t.status = closed
	for _, c := range m.awaiting(slot) {
		m.abort(c, &checkpoint.Failure{Reason: checkpoint.TaskClosing, Task: new(t.id)}, now)
	}
}

func (m *machine) accept(c *cut, slot int, s share, now time.Time) {
	if !slices.Contains(m.cuts, c) {
		return // it ended with an earlier cut of the same event
	}
	c.shares[slot] = &s
	// For a savepoint this pins a finished task's objects while they are copied.
	if s.state != nil {
		m.registry.Name(c.trigger.ID, s.state.Objects())
	}
	if c.missing--; c.missing > 0 {
		return
	}
	m.registry.Seal(c.trigger.ID)
	if failure := m.collected(c); failure != nil {
		m.abort(c, failure, now)
		return
	}
	m.commitNext(now)
}

// collected moves a cut on once every share is in.
func (m *machine) collected(c *cut) (failure *checkpoint.Failure) {
	if c.trigger.IsCheckpoint() {
		if c.manifest, failure = m.manifest(c, func(s *share) *manifests.TaskState { return s.state }); failure != nil {
			return failure
		}
	}
	target := c.trigger.Savepoint
	if target == nil {
		c.phase = ready
		return nil
	}
	manifest, failure := m.manifest(c, func(s *share) *manifests.TaskState { return s.saved })
	if failure != nil {
		return failure
	}
	manifest.SavepointID = target.ID
	c.phase, m.out.savepoint = saving, &savepointWrite{manifest, *target, c.deadline()}
	return nil
}

func (m *machine) manifest(c *cut, pick func(*share) *manifests.TaskState) (*manifests.Manifest, *checkpoint.Failure) {
	manifest := &manifests.Manifest{
		ID: c.trigger.ID, Lineage: m.head.Lineage, Time: c.started, Unaligned: m.unaligned,
		KeyGroups: m.keyGroups, KeyGroupFunction: statebackend.KeyGroupFunction,
	}
	shares := c.shares
	for _, operator := range m.operators {
		state := manifests.OperatorState{Name: operator.Name, Tasks: make([]manifests.TaskState, operator.Parallelism)}
		catalogs := make([][]byte, operator.Parallelism)
		for i := range state.Tasks {
			state.Tasks[i] = *pick(shares[i])
			catalogs[i], state.Tasks[i].Unkeyed.Catalog = state.Tasks[i].Unkeyed.Catalog, nil
		}
		shares = shares[operator.Parallelism:]
		if state.UnionPartlyFinished() {
			return nil, &checkpoint.Failure{Reason: checkpoint.UnionStateFinished, Err: fmt.Errorf("operator %q", operator.Name)}
		}
		var err error
		if state.Catalog, err = catalog.Merge(catalogs); err != nil {
			return nil, &checkpoint.Failure{Reason: checkpoint.TaskFailed, Err: fmt.Errorf("operator %q: %w", operator.Name, err)}
		}
		manifest.Operators = append(manifest.Operators, state)
	}
	return manifest, nil
}
