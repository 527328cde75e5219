//go:build !race

package coordinator

import (
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/testkit/explore"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
)

// worker is one attempt of a task: a model of package task and of the changelog,
// around the real ledger, writer and committer. It handles one record before each
// cut but a periodic one, so the end of its log is also its place in the input.
type worker struct {
	id      ref.TaskID
	attempt ref.Attempt
	nextCut ref.CheckpointID
	// completed is the latest checkpoint that it has heard of, or 0.
	completed ref.CheckpointID

	holdings registry.Holdings
	part     ref.Part
	// unnamed says that the last segment was sealed after the latest cut and capture.
	unnamed bool
	// uploading names the segments that are on their way, and run is the base that is.
	uploading []string
	run       *ref.Base
	ledger    *materializer.Ledger
	cuts      []openCut
	// purging says that run is that of a purge, and purged that the next report is to say so.
	purging, purged bool
	finishing       bool
	final           *message.Report

	writer    twophase.Writer
	committer *twophase.Committer
}

// openCut has not been reported yet.
type openCut struct {
	report message.Report
	// copying is the ledger's ID for a savepoint, until the copy ends.
	copying *ref.MaterializationID
}

func (c openCut) names(object string) bool {
	return c.report.State != nil && slices.ContainsFunc(c.report.State.Parts[0].Log, func(s ref.Segment) bool { return s.Object.Name == object })
}

func (w *world) restore(o *owner, m *machine, slot int) {
	id := m.tasks[slot].id
	if w.must(m.assignable(id)); !m.settle() {
		return
	}
	var state manifests.TaskState
	if latest := m.head.Latest(); latest != nil {
		plan, err := latest.Plan(w.Context(), nil, id.Operator, len(m.tasks))
		w.must(err)
		state = plan[slot]
	}
	a := m.assign(id, state)
	_, err := m.start(id, a.Attempt)
	w.must(err)

	t := &worker{id: id, attempt: a.Attempt, nextCut: a.FirstCut, part: ref.Part{Groups: a.Groups()}, ledger: materializer.NewLedger(state.NextMaterialization)}
	if len(state.Parts) > 0 {
		t.part = state.Parts[0]
	}
	for object := range state.Objects() {
		t.holdings.Held = append(t.holdings.Held, object.Name)
	}
	w.restoreSink(t, a)
	o.workers[slot] = explore.NewPart(t)
}

// halt ends an attempt. Its messages stay on their way, and its uploads land all the same.
func (w *world) halt(o *owner, slot int) {
	t := o.workers[slot].Read()
	for _, name := range t.uploading {
		w.bucket.Edit(values).put(name)
	}
	if t.run != nil {
		w.bucket.Edit(values).put(t.run.Files[0].Object.Name)
	}
	o.workers[slot] = explore.Part[worker]{}
}

func (t *worker) chores(add func(action, int, ...action)) {
	for i := range t.uploading {
		if t.finishing {
			add(storeSegment, i)
		} else {
			add(storeSegment, i, failSegment)
		}
	}
	if t.run != nil {
		add(storeBase, 0, failBase)
	}
	for i, c := range t.cuts {
		if c.copying != nil {
			add(storeCopy, i, failCopy)
		}
	}
}

// work changes a task, and then does what its background goroutines would do at once.
func (w *world) work(o *owner, slot int, change func(*worker)) {
	t := o.workers[slot].Edit(values)
	change(t)
	for i := 0; i < len(t.cuts); i++ {
		if c := t.cuts[i]; c.copying == nil && !slices.ContainsFunc(t.uploading, c.names) && (c.report.Kind != message.Finish || i == 0) {
			if c.report.Kind == message.Finish {
				t.final = &c.report
			}
			t.cuts = slices.Delete(t.cuts, i, i+1)
			o.post(inside{action: deliverReport, slot: slot, report: &c.report})
			i--
		}
	}
	if id, running := t.ledger.Running(); running && t.run == nil && !t.finishing {
		w.checkGuard(o, t)
		t.unnamed = false
		// A base has one new table, and reuses the newest of the base before it.
		t.run = &ref.Base{ID: id, End: t.part.End(), Files: []ref.File{{Name: "new", Object: t.hold()}}}
		if t.part.Base != nil {
			t.run.Files = append(t.run.Files, ref.File{Name: "reused", Object: t.part.Base.Files[0].Object})
		}
	}
	if _, owed := t.ledger.Owed(); owed && len(t.ledger.Open()) == 0 {
		w.violate("task %s owes a run, though its guard is open", t.id)
	}
}

func (t *worker) hold() ref.Object {
	name := fmt.Sprintf("%s%s-%d", registry.Prefix, t.attempt, t.holdings.Next)
	t.holdings = registry.Holdings{Next: t.holdings.Next + 1, Held: append(slices.Clip(t.holdings.Held), name)}
	return ref.Object{Name: name}
}

func (t *worker) release(name string) {
	t.holdings.Held = slices.DeleteFunc(slices.Clone(t.holdings.Held), func(held string) bool { return held == name })
}

func (t *worker) upload(position ref.Position) ref.Segment {
	object := t.hold()
	t.uploading = append(t.uploading, object.Name)
	return ref.Segment{Position: position, Object: object}
}

func (w *world) obey(o *owner, t *worker, command message.Command) {
	switch trigger := command.Trigger; {
	case command.Completed != nil:
		t.learn(command.Completed)
	case command.Aborted != nil:
		t.decline(checkpoint.UploadFailed, func(c openCut) bool {
			return c.report.Kind == message.Acknowledge && c.report.Checkpoint == *command.Aborted
		})
	case t.final != nil:
		t.learn(trigger.Completed)
		o.post(inside{action: deliverReport, slot: t.id.Index, report: t.final})
	default:
		if t.learn(trigger.Completed); trigger.ID >= t.nextCut && !t.finishing {
			t.nextCut = trigger.ID + 1
			c := o.machine.Read().find(trigger.ID)
			w.cut(t, *trigger, message.Acknowledge, c != nil && c.periodic)
		}
	}
}

func (t *worker) learn(completed *ref.CheckpointID) {
	if completed != nil && *completed > t.completed {
		t.completed = *completed
		t.ledger.Completed(*completed, frozen)
	}
}

func (w *world) cut(t *worker, trigger message.Trigger, kind message.ReportKind, idle bool) {
	c := openCut{report: message.Report{Kind: kind, Task: t.id, Attempt: t.attempt, Checkpoint: trigger.ID, Holdings: new(t.holdings)}}
	unkeyed := w.cutSink(t, idle)
	t.unnamed = false
	if !idle {
		t.part.Log = append(slices.Clip(t.part.Log), t.upload(t.part.End()))
	}
	if trigger.Savepoint != nil {
		t.decline(checkpoint.SavepointFailed, func(c openCut) bool { return c.copying != nil })
		c.copying, c.report.Saved = new(t.ledger.BeginSavepoint(frozen)), &manifests.TaskState{}
	}
	if trigger.IsCheckpoint() {
		if t.part.Base != nil {
			t.ledger.Cut(trigger.ID, t.part.Base.ID)
		}
		c.report.Purged, t.purged = t.purged, false
		c.report.State = &manifests.TaskState{Parts: []ref.Part{t.part}, NextMaterialization: t.ledger.Next(), Unkeyed: unkeyed}
	}
	t.cuts = append(t.cuts, c)
}

// decline gives up the chosen cuts.
func (t *worker) decline(reason checkpoint.Reason, chosen func(openCut) bool) {
	for i := range t.cuts {
		if c := &t.cuts[i]; chosen(*c) {
			t.endCopy(c)
			c.report.Kind, c.report.Reason, c.report.State, c.report.Saved = message.Decline, uint8(reason), nil, nil
		}
	}
}

func (t *worker) endCopy(c *openCut) {
	if c.copying != nil {
		t.ledger.Retire(*c.copying, frozen)
		c.copying = nil
	}
}

func (w *world) applyToWorker(o *owner, m move) {
	w.work(o, int(m.slot), func(t *worker) {
		switch m.action {
		case materialize:
			t.ledger.Request(frozen)
		case purgeTask:
			t.ledger.Request(frozen)
			t.purging = true
		case sealSegment:
			t.part.Log, t.unnamed = append(slices.Clip(t.part.Log), t.upload(t.part.End())), true
		case foldLog:
			w.fold(o, t)
		case finishTask:
			t.finishing = true
			w.cut(t, message.Trigger{ID: t.nextCut}, message.Finish, false)
		case storeCopy:
			t.endCopy(&t.cuts[m.item])
		case failCopy:
			t.decline(checkpoint.SavepointFailed, func(c openCut) bool { return c.copying != nil })
		case storeSegment, failSegment:
			name := t.uploading[m.item]
			t.uploading = slices.Delete(t.uploading, int(m.item), int(m.item)+1)
			if w.bucket.Edit(values).put(name); m.action == failSegment { // a failed upload may land too
				t.retry(name)
			}
		case storeBase, failBase:
			base := t.run
			t.run = nil
			if w.bucket.Edit(values).put(base.Files[0].Object.Name); m.action == storeBase {
				t.adopt(base)
			} else {
				t.release(base.Files[0].Object.Name)
				t.ledger.Fail(base.ID, frozen)
			}
			if t.purging {
				t.purging, t.purged = false, true
			}
		default:
			w.Fatalf("the model lacks the action %q", m.action)
		}
	})
}

func (t *worker) canFold() bool {
	return t.unnamed && !slices.Contains(t.uploading, t.part.Log[len(t.part.Log)-1].Object.Name)
}

// fold replaces the last segment, and reports that without a cut.
func (w *world) fold(o *owner, t *worker) {
	t.part.Log = slices.Clone(t.part.Log)
	last := &t.part.Log[len(t.part.Log)-1].Object
	t.release(last.Name)
	*last = t.hold()
	w.bucket.Edit(values).put(last.Name)
	report := message.Report{Kind: message.Release, Task: t.id, Attempt: t.attempt, Checkpoint: t.nextCut, Holdings: new(t.holdings)}
	o.post(inside{action: deliverReport, slot: t.id.Index, report: &report})
}

// retry fails the cuts that wait for a segment, and uploads it under a new name unless a base covers it.
func (t *worker) retry(name string) {
	t.release(name)
	t.decline(checkpoint.UploadFailed, func(c openCut) bool { return c.names(name) })
	t.part.Log = slices.Clone(t.part.Log)
	for i, segment := range t.part.Log {
		if segment.Object.Name == name {
			t.part.Log[i] = t.upload(segment.Position)
		}
	}
}

func (t *worker) adopt(base *ref.Base) {
	before := t.part
	t.part.Base = base
	t.part.Log = slices.DeleteFunc(slices.Clone(before.Log), func(s ref.Segment) bool { return s.Position < base.End })
	kept := slices.Collect(t.part.Objects())
	for object := range before.Objects() {
		if !slices.Contains(kept, object) {
			t.release(object.Name)
		}
	}
	t.ledger.Adopt(base.ID)
}
