//go:build !race

package coordinator

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/testkit/explore"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/storage"
)

const maxTasks = 2

// frozen is the time of every event but an expiry.
var frozen time.Time

var values = &explore.Values{
	Immutable: []reflect.Type{
		reflect.TypeFor[*manifests.Manifest](), reflect.TypeFor[*manifests.TaskState](), reflect.TypeFor[*ref.Base](),
		reflect.TypeFor[*registry.Holdings](), reflect.TypeFor[*record](),
	},
	// These are constant, or steer nothing.
	Ignored: []reflect.Type{
		reflect.TypeFor[time.Time](), reflect.TypeFor[checkpoint.Policy](), reflect.TypeFor[[]checkpoint.Operator](),
		reflect.TypeFor[map[ref.TaskID]int](), reflect.TypeFor[materializer.Tally](),
	},
}

// world is one state of the search. Its slices are replaced and never changed, apart from owners.
type world struct {
	*search `explore:"-"`
	spent   [8]uint8
	bucket  explore.Part[bucket]
	target  explore.Part[target]
	owners  []owner
	// acknowledged is the latest checkpoint that any owner has reported as complete.
	acknowledged ref.CheckpointID
	violation    error
}

// owner is a job, with the model in the place of the coordinator's driver.
type owner struct {
	// machine is empty until the job has opened, and after a crash.
	machine explore.Part[machine]
	workers [maxTasks]explore.Part[worker]
	// network has the messages on their way, which arrive in any order.
	network []*letter
	routine *paused
	// tidying deletes old records, beside routine. It is due again once the head is no longer tidiedAt.
	tidying  *paused
	floor    uint64
	tidiedAt uint64
	// saving is the savepoint whose manifest is being written, or 0.
	saving  ref.CheckpointID
	garbage []string
	// published is the job's latest checkpoint that has been in the newest head record.
	published ref.CheckpointID
	// claimed says that a record of this owner's has been the newest.
	claimed bool
	// failures is the model's own count of counted failures in a row.
	failures int
}

// size returns the number of tasks, or 0 if the job is not running.
func (o *owner) size() int {
	if m := o.machine.Read(); m != nil && m.err == nil {
		return len(m.tasks)
	}
	return 0
}

// letter is a message on its way to a task, or from one to the coordinator.
type letter struct {
	sum     explore.Sum
	*inside `explore:"-"`
}

type inside struct {
	action  action
	slot    int
	command message.Command
	report  *message.Report
	request twophase.Request
	reply   twophase.Report
}

func (l *letter) String() string {
	switch c := l.command; {
	case c.Trigger != nil:
		return fmt.Sprintf("trigger %d to task %d", c.Trigger.ID, l.slot)
	case c.Completed != nil:
		return fmt.Sprintf("%d completed, to task %d", *c.Completed, l.slot)
	case c.Aborted != nil:
		return fmt.Sprintf("%d aborted, to task %d", *c.Aborted, l.slot)
	case l.report != nil:
		kind := map[message.ReportKind]string{message.Acknowledge: "acknowledges", message.Decline: "declines", message.Finish: "finishes from", message.Release: "releases before"}[l.report.Kind]
		return fmt.Sprintf("attempt %s %s %d", l.report.Attempt, kind, l.report.Checkpoint)
	case l.action == deliverRequest:
		return fmt.Sprintf("%+v to writer %d", l.request, l.slot)
	}
	return fmt.Sprintf("%+v", l.reply)
}

func (o *owner) post(content inside) {
	o.network = append(slices.Clip(o.network), &letter{explore.Fingerprint(values, &content), &content})
	slices.SortFunc(o.network, func(a, b *letter) int { return cmp.Compare(a.sum.Hi, b.sum.Hi) })
}

func (w *world) violate(format string, args ...any) {
	w.violation = cmp.Or(w.violation, fmt.Errorf(format, args...))
}

func (w *world) fork() *world {
	next := *w
	next.owners = slices.Clone(w.owners)
	return &next
}

// next returns the state after a move, and after those that follow it without a choice.
func (w *world) next(m move) (*world, error) {
	w = w.fork()
	for forced := []move{m}; len(forced) == 1 && w.violation == nil; forced = w.urgent(w.chores()) {
		if i := w.allowance(forced[0].action); i >= 0 {
			w.spent[i]++
		}
		w.taken[forced[0].action] = true
		w.apply(forced[0])
	}
	w.seal()
	return w, w.violation
}

func (w *world) seal() {
	w.bucket.Seal(values)
	w.target.Seal(values)
	for i := range w.owners {
		w.owners[i].machine.Seal(values)
		for slot := range maxTasks {
			w.owners[i].workers[slot].Seal(values)
		}
	}
}

func (w *world) apply(m move) {
	if w.trace != nil {
		w.trace = append(w.trace, w.describe(m))
	}
	defer w.checkSafety()
	switch o := &w.owners[m.owner]; m.action {
	case takeCheckpoint, takePeriodic, takeSavepoint, takeStop:
		w.trigger(o, m.action)
	case expireCut:
		w.step(o, func(c *machine) { c.tick(c.cuts[m.item].deadline()) })
	case cancelCut:
		w.step(o, func(c *machine) { c.abort(c.cuts[m.item], &checkpoint.Failure{Reason: checkpoint.Canceled}, frozen) })
	case storeManifest, failManifest:
		id, err := o.saving, map[action]error{failManifest: errInjected}[m.action]
		o.saving = 0
		w.step(o, func(c *machine) { c.savepointWritten(id, 0, true, err, frozen) })
	case deliverTrigger, deliverNotice, deliverReport, deliverRequest, deliverReply, loseMessage, repeatMessage:
		w.deliver(o, m)
	case callStore, failCall, loseCreated, repeatCreate, delayCreate, listNothing, listOldHeads:
		w.carryOn(o, w.resume(o.routine, w.answer(o.routine.call, m.action)))
	case tidyUp, delayDelete:
		w.tidyOn(o, w.resume(o.tidying, w.answer(o.tidying.call, m.action)))
	case landHead:
		b := w.bucket.Edit(values)
		late := b.late[m.item]
		b.late = slices.Delete(b.late, int(m.item), int(m.item)+1)
		_ = w.land(late) // nobody is waiting for the reply
	case sweep:
		w.tidy(o, true)
		w.step(o, func(c *machine) { c.registry.Sweep(w.bucket.Read().names...) })
	case deleteGarbage:
		w.bucket.Edit(values).delete(o.garbage)
		o.machine.Edit(values).registry.Deleted(o.garbage...)
		o.garbage = nil
	case restoreTask:
		w.step(o, func(c *machine) { w.restore(o, c, int(m.slot)) })
	case failOver:
		w.step(o, func(c *machine) { w.must(c.failover([]ref.TaskID{c.tasks[m.slot].id}, frozen)) })
	case crash:
		if o.routine != nil && o.routine.call.verb == create {
			w.answer(o.routine.call, delayCreate)
		}
		*o = owner{}
		w.open()
	case openRival:
		w.open()
	case beginRound, askWriter, commitOutput, loseCommitted, delayOutput, landOutput:
		w.applyToOutput(o, m)
	default:
		w.applyToWorker(o, m)
	}
}

// open begins a takeover.
func (w *world) open() {
	s, token := w.search, byte(len(w.owners))
	if int(token) == len(s.tokens) {
		drawing(token, func() { s.tokens = append(s.tokens, rand.Text()) })
	}
	w.owners = append(w.owners, owner{routine: s.begin(string(token), func(store storage.Storage) (ended ending) {
		config := s.config
		config.Storage = store
		drawing(token, func() {
			if opened, err := takeOver(s.Context(), config); err == nil {
				ended.opening = opened
			}
		})
		return ended
	})})
}

// drawing fixes the random numbers, since each run of one takeover has to draw the same token.
func drawing(token byte, do func()) {
	random := rand.Reader
	defer func() { rand.Reader = random }()
	rand.Reader = bytes.NewReader(bytes.Repeat([]byte{token}, 4096))
	do()
}

// carryOn goes on to a function's next call to storage, or takes its result.
func (w *world) carryOn(o *owner, p *paused) {
	switch o.routine = nil; {
	case p.call != call{}:
		o.routine = p
	case p.ending.commit != nil:
		w.step(o, func(m *machine) { m.headWritten(*p.ending.commit, frozen) })
	case p.ending.opening != nil:
		if head := p.ending.opening.head; !o.claimed {
			w.violate("an owner has opened with %s, which was never the newest record", head.Name())
		}
		o.machine = explore.NewPart(newMachine(w.config, p.ending.opening, frozen))
		w.step(o, func(*machine) {})
	}
}

// tidy begins to delete old records, unless that is under way.
func (w *world) tidy(o *owner, sweep bool) {
	s, head, floor := w.search, o.machine.Read().head, o.floor
	if o.tidying != nil || errors.Is(o.machine.Read().err, checkpoint.ErrFenced) {
		return
	}
	o.tidiedAt = head.Number
	w.tidyOn(o, s.begin(fmt.Sprint("tidy", head.Number, head.Shelf, floor, sweep), func(store storage.Storage) ending {
		after, err := head.Tidy(s.Context(), store, floor, sweep)
		return ending{floor: after, failed: err != nil}
	}))
}

func (w *world) tidyOn(o *owner, p *paused) {
	if o.tidying = p; p.call != (call{}) {
		return
	}
	o.tidying, o.floor = nil, p.ending.floor
	if p.ending.failed || o.tidiedAt != o.machine.Read().head.Number {
		w.tidy(o, false)
	}
}

func (w *world) trigger(o *owner, a action) {
	w.step(o, func(m *machine) {
		if a == takePeriodic {
			if m.err == nil && !m.stopping() {
				m.begin(nil, time.Duration(m.nextID), true, frozen)
			}
			return
		}
		var target *message.SavepointTarget
		if a != takeCheckpoint {
			target = &message.SavepointTarget{ID: "S", Location: "elsewhere", Stop: a == takeStop}
		}
		// Older cuts expire first. A refusal is an outcome like any other.
		_, _ = m.trigger(target, time.Duration(m.nextID), frozen)
	})
}

// step gives the coordinator one event and carries out its effects, as its driver does.
func (w *world) step(o *owner, event func(*machine)) {
	s, m := w.search, o.machine.Edit(values)
	cuts := slices.Clone(m.cuts)
	event(m)
	out := m.out
	m.out = effects{}
	for _, sent := range out.commands {
		switch {
		case sent.command.Halt != nil:
			w.halt(o, sent.slot)
		case sent.command.Trigger != nil:
			o.post(inside{action: deliverTrigger, slot: sent.slot, command: sent.command})
		case !w.bound.noNotices:
			o.post(inside{action: deliverNotice, slot: sent.slot, command: sent.command})
		}
	}
	if m.err != nil {
		o.network = nil
	}
	w.checkResults(o, m, out.results)
	w.checkUnchanged(m, cuts, out.results)
	if out.head != nil {
		head := *out.head
		key := explore.Fingerprint(values, &head).Bytes()
		o.routine = s.begin(string(key[:]), func(store storage.Storage) ending {
			return ending{commit: new(heads.Commit(s.Context(), store, &head))}
		})
	}
	if out.savepoint != nil {
		o.saving = out.savepoint.manifest.ID
	}
	// A sweep only ever adds garbage, so sweeping after every event is the worst case.
	if !w.bound.allows(sweep) {
		m.registry.Sweep(w.bucket.Read().names...)
	}
	o.garbage = m.registry.Garbage()
	if o.tidiedAt != m.head.Number {
		w.tidy(o, false)
	}
}

func (w *world) deliver(o *owner, m move) {
	l := o.network[m.item]
	if m.action != repeatMessage {
		o.network = slices.Concat(o.network[:m.item], o.network[m.item+1:])
	}
	switch {
	case m.action == loseMessage:
	case l.action == deliverReport:
		w.step(o, func(c *machine) {
			if err := c.receive(*l.report, frozen); err != nil && c.tasks[l.slot].attempt == l.report.Attempt && c.tasks[l.slot].status != unassigned {
				w.violate("a live attempt's report is refused: %w", err)
			}
		})
	case l.action == deliverRequest || l.action == deliverReply:
		w.deliverToSink(o, l)
	default:
		w.work(o, l.slot, func(t *worker) { w.obey(o, t, l.command) })
	}
}
