package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/catalog"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

type cutPhase uint8

const (
	// collecting waits for acknowledgements, and is the only phase that expires.
	collecting cutPhase = iota
	// saving waits for the savepoint's manifest to be written.
	saving
	// ready waits for its turn to be committed.
	ready
	// committing waits for the head record to be written.
	committing
)

// cut is a checkpoint or savepoint in flight.
type cut struct {
	trigger Trigger
	started time.Time
	phase   cutPhase
	// shares has each task's acknowledgement, by slot.
	shares  []*share
	missing int
	// manifest is the checkpoint, once all shares are in.
	manifest *Manifest
	// doomed is an abort that came while a stop was saving, and applies afterwards.
	doomed *Failure
}

type share struct{ state, saved *TaskState }

func (c *cut) deadline() time.Time { return c.started.Add(c.trigger.Timeout) }

// trigger begins a cut, which may end at once. target is nil for a checkpoint.
func (m *machine) trigger(target *SavepointTarget, timeout time.Duration, now time.Time) (Trigger, error) {
	switch {
	case m.err != nil:
		return Trigger{}, m.err
	case m.stopping():
		return Trigger{}, ErrStopped
	case len(m.cuts) >= maxPending:
		return Trigger{}, fmt.Errorf("%w: %d checkpoints", ErrBusy, len(m.cuts))
	case target != nil && slices.ContainsFunc(m.cuts, func(c *cut) bool { return c.trigger.Savepoint != nil }):
		return Trigger{}, fmt.Errorf("%w: one savepoint runs at a time", ErrBusy)
	}
	trigger := Trigger{ID: m.nextID, Epoch: m.head.Epoch, Completed: m.completed(), Timeout: cmp.Or(timeout, m.policy.Timeout), Savepoint: target}
	c := &cut{trigger: trigger, started: now, shares: make([]*share, len(m.tasks)), missing: len(m.tasks)}
	m.nextID++
	m.cuts = append(m.cuts, c)
	if target == nil {
		m.lastStart = now
	}
	if i := slices.IndexFunc(m.tasks, func(t task) bool { return t.status != running && t.status != finished }); i >= 0 {
		m.fail(c, &Failure{Reason: NotRunning, Task: new(m.tasks[i].id)}, now)
		return trigger, nil
	}
	m.registry.Begin(trigger.ID)
	if target != nil {
		m.registry.BeginSavepoint(trigger.ID, target.ID+"-")
	}
	for slot, t := range m.tasks {
		if t.status == finished {
			m.accept(c, slot, share{t.final, t.final}, now)
		} else if t.source {
			m.send(slot, Command{Trigger: &trigger})
		}
	}
	return trigger, nil
}

func (m *machine) stopping() bool {
	return m.stopped || slices.ContainsFunc(m.cuts, func(c *cut) bool { return c.trigger.IsStop() })
}

// tick expires cuts, and triggers the periodic checkpoint if it is due.
func (m *machine) tick(now time.Time) {
	for _, c := range slices.Clone(m.cuts) {
		if c.phase == collecting && !now.Before(c.deadline()) {
			late := m.tasks[slices.Index(c.shares, nil)].id
			m.abort(c, &Failure{Reason: Expired, Task: &late, Err: fmt.Errorf("no acknowledgement within %s", c.trigger.Timeout)}, now)
		}
	}
	if due, ok := m.periodicDue(); ok && !now.Before(due) {
		_, _ = m.trigger(nil, 0, now) // periodicDue has ruled out each refusal
	}
}

func (m *machine) periodicDue() (time.Time, bool) {
	inFlight := 0
	for _, c := range m.cuts {
		if c.trigger.Savepoint == nil {
			inFlight++
		}
	}
	if m.policy.Every == 0 || m.err != nil || m.stopping() || len(m.cuts) >= maxPending ||
		inFlight >= m.policy.MaxInFlight || inFlight > 0 && m.policy.MinPause > 0 {
		return time.Time{}, false
	}
	return slices.MaxFunc([]time.Time{m.lastStart.Add(m.policy.Every), m.lastEnded.Add(m.policy.MinPause)}, time.Time.Compare), true
}

// nextTick returns when tick next has something to do.
func (m *machine) nextTick() (at time.Time, ok bool) {
	at, ok = m.periodicDue()
	for _, c := range m.cuts {
		if c.phase == collecting && (!ok || c.deadline().Before(at)) {
			at, ok = c.deadline(), true
		}
	}
	return at, ok
}

// receive takes a task's report. Repeats, and reports for cuts that have ended, do no harm.
func (m *machine) receive(report Report, now time.Time) error {
	slot, err := m.live(report.Task, report.Attempt)
	if err != nil {
		return err
	}
	if err := report.validate(m.tasks[slot].groups); err != nil {
		return fmt.Errorf("the report of task %s: %w", report.Task, err)
	}
	c := m.find(report.Checkpoint)
	awaited := c != nil && c.phase == collecting && c.shares[slot] == nil
	switch report.Kind {
	case Acknowledge:
		if awaited && (c.trigger.IsCheckpoint() && report.State == nil || c.trigger.Savepoint != nil && report.Saved == nil) {
			return fmt.Errorf("the acknowledgement of task %s lacks its state", report.Task)
		}
		if awaited {
			m.accept(c, slot, share{report.State, report.Saved}, now)
		}
	case Decline:
		if awaited {
			m.abort(c, &Failure{Reason: report.Reason, Task: &report.Task, Err: report.Cause.Err()}, now)
		}
		// A sink can be the first to meet a successor, and then no cut gets as far as a commit. A record finds out.
		if errors.Is(report.Cause.Err(), ErrFenced) && m.writing == nil && m.err == nil {
			m.write(m.head)
		}
	case Finish:
		m.finish(slot, report, now)
	case Close:
		m.closeTask(slot, now)
	}
	// Files may have been written for a savepoint after it was purged.
	m.out.sweep = m.out.sweep || c == nil && (report.Saved != nil || report.Reason == SavepointFailed)
	if report.Holdings != nil {
		m.registry.Release(report.Attempt, report.Checkpoint, *report.Holdings)
	}
	return nil
}

func (r Report) validate(groups ref.Range) error {
	if r.Kind < Acknowledge || r.Kind > Close || r.Kind == Finish && r.State == nil {
		return errors.New("it is of an unknown kind, or lacks its state")
	}
	for _, state := range []*TaskState{r.State, r.Saved} {
		if state != nil {
			if err := state.validate(groups); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *machine) find(id ref.CheckpointID) *cut {
	if i := slices.IndexFunc(m.cuts, func(c *cut) bool { return c.trigger.ID == id }); i >= 0 {
		return m.cuts[i]
	}
	return nil
}

// awaiting returns the cuts that still need a share from a task.
func (m *machine) awaiting(slot int) []*cut {
	return slices.DeleteFunc(slices.Clone(m.cuts), func(c *cut) bool { return c.phase != collecting || c.shares[slot] != nil })
}

func (m *machine) finish(slot int, report Report, now time.Time) {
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
		m.abort(c, &Failure{Reason: TaskClosing, Task: new(t.id)}, now)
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
	m.commitNext()
}

// collected moves a cut on once every share is in.
func (m *machine) collected(c *cut) (failure *Failure) {
	if c.trigger.IsCheckpoint() {
		if c.manifest, failure = m.manifest(c, func(s *share) *TaskState { return s.state }); failure != nil {
			return failure
		}
	}
	target := c.trigger.Savepoint
	if target == nil {
		c.phase = ready
		return nil
	}
	manifest, failure := m.manifest(c, func(s *share) *TaskState { return s.saved })
	if failure != nil {
		return failure
	}
	manifest.SavepointID = target.ID
	c.phase, m.out.savepoint = saving, &savepointWrite{manifest, *target, c.deadline()}
	return nil
}

func (m *machine) manifest(c *cut, pick func(*share) *TaskState) (*Manifest, *Failure) {
	manifest := &Manifest{
		ID: c.trigger.ID, Lineage: m.head.Lineage, Time: c.started, Unaligned: m.unaligned,
		KeyGroups: m.keyGroups, KeyGroupFunction: statebackend.KeyGroupFunction,
	}
	shares := c.shares
	for _, operator := range m.operators {
		state := OperatorState{Name: operator.Name, Tasks: make([]TaskState, operator.Parallelism)}
		catalogs := make([][]byte, operator.Parallelism)
		for i := range state.Tasks {
			state.Tasks[i] = *pick(shares[i])
			catalogs[i], state.Tasks[i].Unkeyed.Catalog = state.Tasks[i].Unkeyed.Catalog, nil
		}
		shares = shares[operator.Parallelism:]
		if state.unionPartlyFinished() {
			return nil, &Failure{Reason: UnionStateFinished, Err: fmt.Errorf("operator %q", operator.Name)}
		}
		var err error
		if state.Catalog, err = catalog.Merge(catalogs); err != nil {
			return nil, &Failure{Reason: TaskFailed, Err: fmt.Errorf("operator %q: %w", operator.Name, err)}
		}
		manifest.Operators = append(manifest.Operators, state)
	}
	return manifest, nil
}

// unionPartlyFinished reports whether a restore would hand the running tasks a
// union in which the finished tasks' work looks as if it were still to do, or is missing.
func (o OperatorState) unionPartlyFinished() bool {
	done, union := 0, false
	for _, task := range o.Tasks {
		if task.Finished {
			done++
		}
		union = union || slices.ContainsFunc(task.Unkeyed.Lists, func(l ref.List) bool { return l.Mode == ref.Union })
	}
	return union && 0 < done && done < len(o.Tasks)
}
