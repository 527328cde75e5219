package coordinator

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/ref"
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
	trigger message.Trigger
	started time.Time
	phase   cutPhase
	// periodic says that nobody has asked for the cut, or waits for it.
	periodic bool
	// shares has each task's acknowledgement, by slot.
	shares  []*share
	missing int
	// manifest is the checkpoint, once all shares are in.
	manifest *manifests.Manifest
	// difference is from the latest checkpoint, once they have been compared.
	difference manifests.Difference
	// doomed is an abort that came while a stop was saving, and applies afterwards.
	doomed *checkpoint.Failure
}

type share struct{ state, saved *manifests.TaskState }

func (c *cut) deadline() time.Time { return c.started.Add(c.trigger.Timeout) }

// trigger begins a cut, which may end at once. target is nil for a checkpoint.
func (m *machine) trigger(target *message.SavepointTarget, timeout time.Duration, now time.Time) (message.Trigger, error) {
	switch {
	case m.err != nil:
		return message.Trigger{}, m.err
	case m.stopping():
		return message.Trigger{}, checkpoint.ErrStopped
	case len(m.cuts) >= maxPending:
		return message.Trigger{}, fmt.Errorf("%w: %d checkpoints", checkpoint.ErrBusy, len(m.cuts))
	case target != nil && slices.ContainsFunc(m.cuts, func(c *cut) bool { return c.trigger.Savepoint != nil }):
		return message.Trigger{}, fmt.Errorf("%w: one savepoint runs at a time", checkpoint.ErrBusy)
	}
	return m.begin(target, timeout, false, now), nil
}

func (m *machine) begin(target *message.SavepointTarget, timeout time.Duration, periodic bool, now time.Time) message.Trigger {
	trigger := message.Trigger{ID: m.nextID, Epoch: m.head.Epoch, Completed: m.completed(), Timeout: cmp.Or(timeout, m.policy.Timeout), Savepoint: target}
	c := &cut{trigger: trigger, started: now, periodic: periodic, shares: make([]*share, len(m.tasks)), missing: len(m.tasks)}
	m.nextID++
	m.cuts = append(m.cuts, c)
	if target == nil {
		m.lastStart = now
	}
	if i := slices.IndexFunc(m.tasks, func(t task) bool { return t.status != running && t.status != finished }); i >= 0 {
		m.fail(c, &checkpoint.Failure{Reason: checkpoint.NotRunning, Task: new(m.tasks[i].id)}, now)
		return trigger
	}
	// A savepoint names only what finished tasks hold for good, so no release has to wait for it.
	if trigger.IsCheckpoint() {
		m.registry.Begin(trigger.ID)
	}
	if target != nil {
		m.registry.BeginSavepoint(trigger.ID, target.ID+"-")
	}
	for slot, t := range m.tasks {
		if t.status == finished {
			m.accept(c, slot, share{t.final, t.final}, now)
		} else if t.source {
			m.send(slot, message.Command{Trigger: &trigger})
		}
	}
	return trigger
}

func (m *machine) stopping() bool {
	return m.stopped || slices.ContainsFunc(m.cuts, func(c *cut) bool { return c.trigger.IsStop() })
}

// tick expires cuts, and triggers the periodic checkpoint if it is due.
func (m *machine) tick(now time.Time) {
	for _, c := range slices.Clone(m.cuts) {
		if c.phase == collecting && !now.Before(c.deadline()) {
			late := m.tasks[slices.Index(c.shares, nil)].id
			m.abort(c, &checkpoint.Failure{Reason: checkpoint.TimedOut, Task: &late, Err: fmt.Errorf("no acknowledgement within %s", c.trigger.Timeout)}, now)
		}
	}
	if due, ok := m.periodicDue(); ok && !now.Before(due) {
		m.begin(nil, 0, true, now)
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

func (m *machine) find(id ref.CheckpointID) *cut {
	if i := slices.IndexFunc(m.cuts, func(c *cut) bool { return c.trigger.ID == id }); i >= 0 {
		return m.cuts[i]
	}
	return nil
}
