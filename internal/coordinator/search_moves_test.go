//go:build !race

package coordinator

import (
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/checkpoint"
)

// action is a kind of move. Its text appears in traces.
type action string

// Routine actions happen by themselves, sooner or later.
const (
	deliverTrigger action = "a trigger arrives"
	deliverNotice  action = "a notice arrives"
	deliverReport  action = "a report arrives"
	deliverRequest action = "a committer's request arrives"
	deliverReply   action = "a writer's reply arrives"
	storeSegment   action = "a segment is stored"
	storeBase      action = "a base is stored and adopted"
	storeCopy      action = "a savepoint's copy is stored"
	storeManifest  action = "a savepoint's manifest is stored"
	callStore      action = "a call to storage returns"
	tidyUp         action = "a call to delete old records returns"
	landHead       action = "a create or delete lands late"
	deleteGarbage  action = "the garbage is deleted"
	restoreTask    action = "a task asks to restore"
	beginRound     action = "the committer begins a round"
	askWriter      action = "the committer asks a writer"
	commitOutput   action = "the committer commits"
	landOutput     action = "a commit of output lands late"
)

// A bound says how often each of the other actions may happen. These may come at any time.
const (
	takeCheckpoint action = "a checkpoint is triggered"
	takePeriodic   action = "a periodic checkpoint is triggered, and no record has come"
	takeSavepoint  action = "a savepoint is triggered"
	takeStop       action = "a stop is triggered"
	materialize    action = "a materialization falls due"
	purgeTask      action = "a task purges"
	sealSegment    action = "a segment is sealed by size"
	foldLog        action = "a task folds its log"
	finishTask     action = "a task finishes"
	sweep          action = "the sweep runs"
	expireCut      action = "a cut expires"
	cancelCut      action = "a cut is cancelled"
	failOver       action = "a task fails over"
	crash          action = "the job crashes and is opened again"
	openRival      action = "a second owner opens the location"
)

// spareCommit is what a bound with periodic checkpoints must see.
const spareCommit action = "a cut ends unchanged"

// These take the place of a routine action.
const (
	loseMessage   action = "a message is lost"
	repeatMessage action = "a message arrives, and will again"
	failSegment   action = "a segment's upload fails"
	failBase      action = "a base's upload fails"
	failCopy      action = "a savepoint's copy fails"
	failManifest  action = "a savepoint's manifest fails"
	failCall      action = "a call to storage fails"
	loseCreated   action = "a create is applied but fails"
	repeatCreate  action = "a create is applied but finds its name taken"
	delayCreate   action = "a create fails but will land"
	delayDelete   action = "a delete fails but will land"
	listNothing   action = "a listing misses every head record"
	listOldHeads  action = "a listing misses the newest two head records"
	loseCommitted action = "a commit of output is applied but fails"
	delayOutput   action = "a commit of output fails but will land"
)

var (
	messageFaults = []action{loseMessage, repeatMessage}
	createFaults  = []action{failCall, loseCreated, repeatCreate, delayCreate}
	listFaults    = []action{listNothing, listOldHeads}
	outputFaults  = []action{loseCommitted, delayOutput}
	faults        = slices.Concat(messageFaults, createFaults, outputFaults,
		[]action{failSegment, failBase, failCopy, failManifest, expireCut, cancelCut, failOver, crash, openRival})
)

// move is an action with its place. item picks one of several messages, uploads or cuts.
type move struct {
	action            action
	owner, slot, item uint8
}

// benign moves are those of a healthy job that is left alone.
func (m move) benign() bool {
	return m.action == takeCheckpoint || m.action == materialize || slices.Contains(routine, m.action)
}

var routine = []action{
	deliverTrigger, deliverNotice, deliverReport, deliverRequest, deliverReply, storeSegment, storeBase, storeCopy,
	storeManifest, callStore, tidyUp, landHead, deleteGarbage, restoreTask, beginRound, askWriter, commitOutput, landOutput,
}

// chore is a routine move that is possible now, and the faults that may take its place.
type chore struct {
	move
	faults []action
}

func (w *world) chores() []chore {
	chores := make([]chore, 0, 8)
	at := move{}
	add := func(a action, item int, faults ...action) {
		at.action, at.item = a, uint8(item)
		chores = append(chores, chore{at, faults})
	}
	for i := range w.owners {
		o := &w.owners[i]
		at = move{owner: uint8(i)}
		if len(o.garbage) > 0 {
			add(deleteGarbage, 0)
		}
		switch {
		case o.routine == nil:
		case o.routine.call.verb == create:
			add(callStore, 0, createFaults...)
		case o.routine.call == call{verb: list, name: checkpoint.HeadPrefix}:
			add(callStore, 0, failCall, listNothing, listOldHeads)
		default:
			add(callStore, 0, failCall)
		}
		if o.tidying != nil && o.tidying.call.verb == remove {
			add(tidyUp, 0, delayDelete)
		} else if o.tidying != nil {
			add(tidyUp, 0)
		}
		if o.saving != 0 {
			add(storeManifest, 0, failManifest)
		}
		for j, letter := range o.network {
			if letter.action == deliverReport || o.workers[letter.slot].Read() != nil {
				add(letter.action, j, messageFaults...)
			}
		}
		for slot := range o.size() {
			at.slot = uint8(slot)
			if t := o.workers[slot].Read(); t != nil {
				t.chores(add)
				w.committerChores(o, t, add)
			} else if m := o.machine.Read(); m.writing == nil || m.settle() { // during a write, settle changes nothing
				add(restoreTask, 0)
			}
		}
	}
	at = move{}
	for i := range w.bucket.Read().late {
		add(landHead, i)
	}
	for i := range w.target.Read().late {
		add(landOutput, i)
	}
	return chores
}

// urgent returns the first chore that the bound does not let wait, with the faults that may replace it.
func (w *world) urgent(chores []chore) (moves []move) {
	for _, c := range chores {
		if !slices.Contains(w.bound.delayed, c.action) {
			return w.appendChore(nil, c)
		}
	}
	return nil
}

func (w *world) appendChore(moves []move, c chore) []move {
	moves = append(moves, c.move)
	for _, c.action = range c.faults {
		if w.allowance(c.action) >= 0 {
			moves = append(moves, c.move)
		}
	}
	return moves
}

// allowance returns which of the bound's allowances can still pay for an action, or -1.
func (w *world) allowance(a action) int {
	for i, allowed := range w.bound.allowed {
		if w.spent[i] < allowed.times && slices.Contains(allowed.actions, a) {
			return i
		}
	}
	return -1
}

func (w *world) moves() []move {
	chores := w.chores()
	moves := w.urgent(chores)
	if moves != nil {
		return moves
	}
	for _, c := range chores {
		moves = w.appendChore(moves, c)
	}
	offer := func(owner, slot, item int, actions ...action) {
		for _, a := range actions {
			if w.allowance(a) >= 0 {
				moves = append(moves, move{a, uint8(owner), uint8(slot), uint8(item)})
			}
		}
	}
	offer(len(w.owners)-1, 0, 0, crash, openRival)
	for i := range w.owners {
		o := &w.owners[i]
		if o.size() == 0 {
			continue
		}
		offer(i, 0, 0, takeCheckpoint, takePeriodic, takeSavepoint, takeStop, sweep)
		for j, c := range o.machine.Read().cuts {
			if c.phase == collecting {
				offer(i, 0, j, expireCut)
			}
			if c.phase != saving {
				offer(i, 0, j, cancelCut)
			}
		}
		for slot := range o.size() {
			t := o.workers[slot].Read()
			if t == nil {
				continue
			}
			offer(i, slot, 0, failOver)
			if !t.finishing && t.run == nil {
				offer(i, slot, 0, finishTask, sealSegment)
				if t.canFold() {
					offer(i, slot, 0, foldLog)
				}
				if len(t.ledger.Open()) == 0 {
					offer(i, slot, 0, purgeTask)
				}
				if _, owed := t.ledger.Owed(); !owed && len(t.part.Log) > 0 {
					offer(i, slot, 0, materialize)
				}
			}
		}
	}
	return moves
}

func (w *world) describe(m move) string {
	o, detail := &w.owners[m.owner], ""
	switch m.action {
	case deliverTrigger, deliverNotice, deliverReport, deliverRequest, deliverReply, loseMessage, repeatMessage:
		detail = o.network[m.item].String()
	case callStore, failCall, loseCreated, repeatCreate, delayCreate, listNothing, listOldHeads:
		detail = string(o.routine.call.verb) + " " + o.routine.call.name
	case tidyUp, delayDelete:
		detail = string(o.tidying.call.verb) + " " + o.tidying.call.name
	case deleteGarbage:
		detail = fmt.Sprint(o.garbage)
	case storeSegment, failSegment:
		detail = o.workers[m.slot].Read().uploading[m.item]
	case expireCut, cancelCut:
		detail = fmt.Sprint("cut ", o.machine.Read().cuts[m.item].trigger.ID)
	case storeBase, storeCopy, restoreTask, materialize, purgeTask, sealSegment, foldLog, finishTask, failOver, failBase, failCopy:
		detail = fmt.Sprint("task ", m.slot)
	case landHead, landOutput:
		return string(m.action)
	default:
		return fmt.Sprintf("owner %d: %s", m.owner, m.action)
	}
	return fmt.Sprintf("owner %d: %s (%s)", m.owner, m.action, detail)
}
