//go:build !race

package coordinator

import (
	"errors"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
)

// checkSafety runs after every move.
func (w *world) checkSafety() {
	b := w.bucket.Read()
	if b.newest == nil {
		return
	}
	if b.find(b.newest.name) != b.newest {
		w.violate("the newest head record is deleted")
	}
	if follows := b.newest.head.Follows; follows.Number > 0 {
		if r := b.find(chain.Name(follows.Number)); r == nil || r.head.Link != follows {
			w.violate("the record that %s follows is not there", b.newest.name)
		}
	}
	w.checkRestorable(b.newest.head)
	mayLand := slices.Clip(b.late)
	for i := range w.owners {
		o := &w.owners[i]
		if o.routine != nil && o.routine.call.verb == create {
			mayLand = append(mayLand, w.record(o.routine.call))
		}
		if w.owns(o) {
			w.checkHeld(o)
		}
	}
	for _, r := range mayLand {
		if r.head != nil && r.head.Number > b.newest.head.Number {
			w.checkRestorable(r.head)
		}
	}
}

// owns reports whether a job is running, and nobody has taken over from it.
func (w *world) owns(o *owner) bool {
	return o.size() > 0 && o.machine.Read().head.Token == w.bucket.Read().newest.head.Token
}

// checkRestorable checks a head record that is the newest, or may become so.
func (w *world) checkRestorable(head *heads.Head) {
	if latest := head.Latest(); w.acknowledged > 0 && (latest == nil || latest.ID < w.acknowledged) {
		w.violate("%s has lost checkpoint %d, which was reported as complete", head.Name(), w.acknowledged)
	}
	for _, manifest := range w.retained(head) {
		for _, task := range manifest.Operators[0].Tasks {
			for object := range task.Objects() {
				if !w.bucket.Read().has(object.Name) {
					w.violate("%s needs %s for checkpoint %d, and it is not there", head.Name(), object.Name, manifest.ID)
				}
			}
		}
	}
	for slot, emitted := range w.target.Read().emitted {
		if emitted > 0 && emitted > restoredPart(head, slot).End() {
			w.violate("output is committed that task %d would emit again after a restore from %s", slot, head.Name())
		}
	}
}

// retained returns the checkpoints of a record, with those on its shelf.
func (w *world) retained(head *heads.Head) (all []*manifests.Manifest) {
	for serial := head.Shelf.First; serial < head.Shelf.End; serial++ {
		if r := w.bucket.Read().find(head.Shelf.Name(serial)); r != nil {
			all = append(all, r.manifest)
		} else {
			w.violate("%s needs %s, and it is not there", head.Name(), head.Shelf.Name(serial))
		}
	}
	return append(all, head.Checkpoints...)
}

func restoredPart(head *heads.Head, slot int) ref.Part {
	if latest := head.Latest(); latest != nil {
		return latest.Operators[0].Tasks[slot].Parts[0]
	}
	return ref.Part{}
}

// checkHeld checks what the next checkpoint would name.
func (w *world) checkHeld(o *owner) {
	for slot := range o.size() {
		if t := o.workers[slot].Read(); t != nil {
			for _, name := range t.holdings.Held {
				stored := w.bucket.Read().has(name) || slices.Contains(t.uploading, name) || t.run != nil && t.run.Files[0].Object.Name == name
				if !stored || slices.Contains(o.garbage, name) {
					w.violate("%s is deleted while task %d holds it", name, slot)
				}
			}
		}
	}
}

// checkResults checks what the coordinator tells its callers.
func (w *world) checkResults(o *owner, m *machine, results []outcome) {
	for _, ended := range results {
		switch id := ended.result.ID; {
		case ended.result.Savepoint != "" && !ended.result.Stopped:
		case ended.result.Unchanged && id == m.head.Latest().ID:
		case ended.err == nil:
			if o.published != id {
				w.violate("checkpoint %d is reported as complete, though it was never in the newest head record", id)
			}
			w.acknowledged, o.failures = max(w.acknowledged, id), 0
		case slices.Contains([]checkpoint.Reason{checkpoint.UploadFailed, checkpoint.TimedOut, checkpoint.CommitFailed}, ended.err.Reason):
			o.failures++
		}
	}
	if m.failures.Count != o.failures || o.failures >= m.policy.FailureLimit && m.err == nil {
		w.violate("%d checkpoints in a row have failed; the coordinator counts %d, and its error is %v", o.failures, m.failures.Count, m.err)
	}
}

// checkUnchanged checks the cuts that have ended without a result of their own: a restore must give their state.
func (w *world) checkUnchanged(m *machine, before []*cut, results []outcome) {
	for _, c := range before {
		if slices.Contains(m.cuts, c) || slices.ContainsFunc(results, func(o outcome) bool { return o.result.ID == c.trigger.ID }) {
			continue
		}
		if w.taken[spareCommit] = true; !c.periodic || len(m.doubts) > 0 {
			w.violate("cut %d ends unchanged, though it was asked for, or a record is in doubt", c.trigger.ID)
		}
		for slot, share := range c.shares {
			if part, stored := share.state.Parts[0], restoredPart(&m.head, slot); !slices.Equal(slices.Collect(part.Objects()), slices.Collect(stored.Objects())) {
				w.violate("cut %d ends unchanged, though task %d has %+v and the checkpoint %+v", c.trigger.ID, slot, part, stored)
			}
		}
	}
}

// checkGuard runs when a materialization starts.
func (w *world) checkGuard(o *owner, t *worker) {
	confirmed := restoredPart(&o.machine.Read().head, t.id.Index).Base
	if base := t.part.Base; base != nil && (confirmed == nil || confirmed.ID != base.ID) {
		w.violate("task %s starts a run before a checkpoint has completed on base %d", t.id, base.ID)
	}
	// An owed run may start just before a savepoint does, but never after.
	id, _ := t.ledger.Running()
	if slices.ContainsFunc(t.cuts, func(c openCut) bool { return c.copying != nil && *c.copying < id }) {
		w.violate("task %s starts a run during a savepoint", t.id)
	}
}

// survivor returns the owner whose job goes on. A job that has stopped, has reached its
// failure limit or has failed to open has told its caller so. Only then is it opened again.
func (w *world) survivor() uint8 {
	for i := range w.owners {
		o := &w.owners[i]
		if m := o.machine.Read(); m == nil || m.head.Token != w.bucket.Read().newest.head.Token {
			continue
		}
		w.step(o, func(m *machine) { m.tick(frozen.Add(time.Hour)) })
		if m := o.machine.Read(); m.err == nil && !m.stopped {
			return uint8(i)
		} else if m.err != nil && !errors.Is(m.err, checkpoint.ErrTooManyFailures) {
			w.violate("the job has ended: %w", m.err)
		}
	}
	w.apply(move{action: crash, owner: uint8(len(w.owners) - 1)})
	w.drain(loseMessage)
	return uint8(len(w.owners) - 1)
}

// checkLiveness runs once nothing more would happen by itself. From there, with no
// restart and no notice, checkpoints alone must get every task a new base. Then all
// output must be committed, and every object that is not needed deleted.
func (w *world) checkLiveness() error {
	w = w.fork()
	self := w.survivor()
	o := &w.owners[self]
	if o.size() == 0 {
		w.violate("the location cannot be opened again")
	}
	if w.violation != nil {
		return w.violation
	}

	wanted := map[int]ref.MaterializationID{}
	for slot := range o.size() {
		if t := o.workers[slot].Read(); !t.finishing {
			wanted[slot] = t.ledger.Next()
			w.apply(move{action: materialize, owner: self, slot: uint8(slot)})
		}
	}
	w.drain(loseMessage)
	// Two checkpoints may go to confirming the base before, and a third names the new one.
	for range 3 {
		w.apply(move{action: takeCheckpoint, owner: self})
		w.drain(loseMessage)
	}
	w.apply(move{action: sweep, owner: self})
	w.work(o, 0, func(t *worker) { t.learn(o.machine.Read().completed()) })
	w.drain(deliverNotice)
	w.recoveries++

	head := w.bucket.Read().newest.head
	for slot := range o.size() {
		part := restoredPart(head, slot)
		if id, running := wanted[slot]; running && (part.Base == nil || part.Base.ID < id) {
			w.violate("task %d never materializes again; its ledger has %+v", slot, o.workers[slot].Read().ledger.Open())
		}
		if emitted := w.target.Read().emitted[slot]; w.bound.output && emitted != part.End() {
			w.violate("output is lost: %d of task %d's %d results are committed", emitted, slot, part.End())
		}
	}
	w.checkNothingLeaks(o, head)
	return w.violation
}

// drain does every chore, and with each notice what it is told.
func (w *world) drain(notices action) {
	for steps := 0; w.violation == nil; steps++ {
		chores := w.chores()
		if len(chores) == 0 {
			return
		}
		if steps > 1000 {
			w.violate("the job never comes to rest")
		}
		if chores[0].action == deliverNotice {
			chores[0].action = notices
		}
		w.apply(chores[0].move)
	}
}

func (w *world) checkNothingLeaks(o *owner, head *heads.Head) {
	needed := []string{head.Name(), chain.Name(head.Follows.Number), "marks/0"}
	for serial := head.Shelf.First; serial < head.Shelf.End; serial++ {
		needed = append(needed, head.Shelf.Name(serial))
	}
	for _, manifest := range w.retained(head) {
		for object := range manifest.Objects() {
			needed = append(needed, object.Name)
		}
	}
	for _, name := range w.bucket.Read().names {
		writer, isData := objectname.Writer(name)
		// A finished task sends no more releases, so what it never reported stays until the next open.
		finished := slices.ContainsFunc(o.machine.Read().tasks, func(t task) bool { return t.attempt == writer && t.status == finished })
		if !slices.Contains(needed, name) && (!isData || !finished) {
			w.violate("%s is never deleted", name)
		}
	}
}
