package coordinator

import (
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/statebackend"
)

// machine is the coordinator without I/O, goroutines or a clock. Its methods
// take events, and leave what has to be done in out. This file has its tasks;
// machine_cuts.go begins and expires cuts, machine_reports.go follows one to its
// last acknowledgement, and machine_commit.go from there to its end, unless
// machine_idle.go finds that nothing has changed.
type machine struct {
	policy    checkpoint.Policy
	operators []checkpoint.Operator
	keyGroups int
	unaligned bool
	registry  *registry.Registry

	// tasks is in the order of operators, and slots finds a task's place in it.
	tasks    []task
	slots    map[ref.TaskID]int
	attempts uint64

	// head is the last record known to be committed. The next one follows it, or else a record that
	// was in doubt and has landed since; tries counts the writes to its number.
	head    heads.Head
	follows chain.Link
	tries   uint64
	// writing is the record being written, if any.
	writing *heads.Head
	// doubts are failed checkpoints that a record with an unknown outcome names.
	doubts []ref.CheckpointID
	// purged is the first checkpoint after a purge, until it or a later one has completed.
	purged *ref.CheckpointID

	nextID ref.CheckpointID
	// cuts are those in flight, oldest first.
	cuts                 []*cut
	lastStart, lastEnded time.Time
	// failures is the counted failures since the last success.
	failures outage.Streak
	idle     idleness
	stopped  bool
	// err is why the job has ended, if it has.
	err error

	out effects
}

// effects is work for the driver, which empties it after each event.
type effects struct {
	commands []addressed
	results  []outcome
	// garbage says that there may be some, though no cut has a result.
	garbage bool
	// check asks whether a record is still the newest, for checked.
	check *chain.Link
	// head is to be committed, and then passed to headWritten.
	head *heads.Head
	// savepoint is to be completed at its destination, and then passed to savepointWritten.
	savepoint *savepointWrite
	// purges are savepoints whose files must go.
	purges []purge
	// sweep says that an attempt or a savepoint may have left objects that nobody reported.
	sweep bool
}

type addressed struct {
	slot    int
	command message.Command
}

type outcome struct {
	result checkpoint.Result
	err    *checkpoint.Failure
}

type savepointWrite struct {
	manifest *manifests.Manifest
	target   message.SavepointTarget
	deadline time.Time
}

type purge struct {
	target message.SavepointTarget
	prefix string
}

type taskStatus uint8

const (
	unassigned taskStatus = iota
	restoring
	running
	finished
	closed
)

type task struct {
	id      ref.TaskID
	source  bool
	groups  ref.Range
	status  taskStatus
	attempt ref.Attempt
	// final is a finished task's state, for the cuts from finalFrom on.
	final     *manifests.TaskState
	finalFrom ref.CheckpointID
}

func newMachine(config Config, o *opening, now time.Time) *machine {
	m := &machine{
		policy:    config.Policy,
		operators: config.Operators,
		keyGroups: o.keyGroups,
		unaligned: config.Unaligned,
		registry:  registry.New(o.head.Epoch),
		slots:     map[ref.TaskID]int{},
		head:      o.head,
		follows:   o.head.Link,
		nextID:    o.head.NextCheckpoint,
		lastStart: now,
	}
	for _, operator := range m.operators {
		for i := range operator.Parallelism {
			id := ref.TaskID{Operator: operator.Name, Index: i}
			m.slots[id] = len(m.tasks)
			m.tasks = append(m.tasks, task{id: id, source: operator.Source, groups: statebackend.GroupsOf(i, m.keyGroups, operator.Parallelism)})
		}
	}
	for _, manifest := range m.head.Checkpoints {
		m.registry.Name(manifest.ID, manifest.Objects())
	}
	return m
}

func (m *machine) slot(id ref.TaskID) (int, error) {
	slot, known := m.slots[id]
	if !known {
		return 0, fmt.Errorf("the job has no task %s", id)
	}
	return slot, nil
}

func (m *machine) parallelism(operator string) int {
	return m.operators[slices.IndexFunc(m.operators, func(o checkpoint.Operator) bool { return o.Name == operator })].Parallelism
}

// assignable reports why a task may not be given a new attempt.
func (m *machine) assignable(id ref.TaskID) error {
	slot, err := m.slot(id)
	switch {
	case m.err != nil:
		return m.err
	case err != nil:
		return err
	case m.tasks[slot].status > restoring:
		return fmt.Errorf("task %s has been started already; fail its region over before it is opened again", id)
	}
	return nil
}

// assign begins an attempt of an assignable task, with its share of the latest
// checkpoint. The head must be settled.
func (m *machine) assign(id ref.TaskID, state manifests.TaskState) message.Assignment {
	t := &m.tasks[m.slots[id]]
	if t.status == restoring {
		m.registry.EndAttempt(t.attempt) // it never came up
	}
	m.attempts++
	t.status, t.attempt = restoring, ref.Attempt{Epoch: m.head.Epoch, Number: m.attempts}
	m.registry.StartAttempt(t.attempt, state.Objects())
	return message.Assignment{
		Task: id, Attempt: t.attempt, Parallelism: m.parallelism(id.Operator), KeyGroups: m.keyGroups,
		Lineage: m.head.Lineage, Unaligned: m.unaligned, Restored: m.completed(), State: state, FirstCut: m.nextID,
	}
}

// live returns the slot of a task if attempt is its current one.
func (m *machine) live(id ref.TaskID, attempt ref.Attempt) (int, error) {
	slot, err := m.slot(id)
	if err != nil || m.tasks[slot].status == unassigned || m.tasks[slot].attempt != attempt {
		return 0, fmt.Errorf("task %s, attempt %s: %w", id, attempt, checkpoint.ErrStaleAttempt)
	}
	return slot, m.err
}

// start records that an attempt has restored and can take cuts.
func (m *machine) start(id ref.TaskID, attempt ref.Attempt) (int, error) {
	slot, err := m.live(id, attempt)
	if err == nil && m.tasks[slot].status == restoring {
		m.tasks[slot].status = running
	}
	return slot, err
}

// failover ends the attempts of a region. No checkpoint can begin until all of them run again.
func (m *machine) failover(region []ref.TaskID, now time.Time) error {
	if m.err != nil {
		return m.err
	}
	for _, id := range region {
		if _, err := m.slot(id); err != nil {
			return err
		}
	}
	for _, id := range region {
		m.endAttempt(m.slots[id], fmt.Errorf("task %s was failed over: %w", id, checkpoint.ErrStaleAttempt))
	}
	m.abortAll(checkpoint.Failover, nil, now)
	return nil
}

func (m *machine) endAttempt(slot int, cause error) {
	t := &m.tasks[slot]
	if t.status == unassigned {
		return
	}
	m.send(slot, message.Command{Halt: &message.Halt{Attempt: t.attempt, Cause: message.CauseOf(cause)}})
	m.registry.EndAttempt(t.attempt)
	t.status, t.final = unassigned, nil
	m.out.sweep = true
}

// halt ends the job. A head or savepoint that is being written still gets its result.
func (m *machine) halt(cause error, now time.Time) {
	if m.err != nil {
		return
	}
	m.err = cause
	m.abortAll(checkpoint.Shutdown, cause, now)
	for slot := range m.tasks {
		m.endAttempt(slot, cause)
	}
}

// completed returns the ID of the checkpoint that a restore would use.
func (m *machine) completed() *ref.CheckpointID {
	if latest := m.head.Latest(); latest != nil {
		return new(latest.ID)
	}
	return nil
}

func (m *machine) send(slot int, command message.Command) {
	if status := m.tasks[slot].status; status == running || status == finished {
		command.Epoch = m.head.Epoch
		m.out.commands = append(m.out.commands, addressed{slot, command})
	}
}

func (m *machine) broadcast(command message.Command) {
	for slot := range m.tasks {
		m.send(slot, command)
	}
}
