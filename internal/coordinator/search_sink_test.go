//go:build !race

package coordinator

import (
	"slices"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/testkit/explore"
	"github.com/cairn-state/cairn/internal/twophase"
	"github.com/cairn-state/cairn/ref"
)

// target is where the output goes. It applies a commit atomically, and once for each identity.
// A result is two bytes: a task, and a place in that task's input.
type target struct {
	identities []twophase.Commit
	// emitted is how many results of each task it has.
	emitted [maxTasks]ref.Position
	late    []twophase.Commit
}

func (w *world) commit(commit twophase.Commit) {
	to := w.target.Edit(values)
	if slices.ContainsFunc(to.identities, func(c twophase.Commit) bool {
		return c.Instant == commit.Instant && slices.Equal(c.Attempts, commit.Attempts)
	}) {
		return
	}
	to.identities = append(to.identities, twophase.Commit{Instant: commit.Instant, Attempts: commit.Attempts})
	for _, result := range commit.Results {
		if task, place := result[0], ref.Position(result[1]); place != to.emitted[task] {
			w.violate("output is lost or doubled: result %d of task %d is committed when %d is due", place, task, to.emitted[task])
		}
		to.emitted[result[0]]++
	}
}

// restoreSink gives a task its writer, and the first task the committer too.
func (w *world) restoreSink(t *worker, a message.Assignment) {
	if a.Restored != nil {
		t.completed = *a.Restored
	}
	if !w.bound.output {
		return
	}
	var restored []twophase.Held
	for _, list := range a.State.Unkeyed.Lists {
		for _, element := range list.Elements {
			restored = append(restored, w.pieces[[16]byte(element)])
		}
	}
	first := twophase.Instant{Stream: "s", Epoch: a.Attempt.Epoch, Number: a.FirstCut}
	t.writer = twophase.NewWriter(a.Task.Index, a.Parallelism, a.Attempt.Number, first, restored...)
	if a.Task.Index == 0 {
		t.committer = new(twophase.NewCommitter(a.Attempt.Epoch, a.Restored))
	}
}

// cutSink emits the result of the latest record, and returns the writer's state as the split list that package sink keeps.
func (w *world) cutSink(t *worker, idle bool) taskstate.Unkeyed {
	if !w.bound.output {
		return taskstate.Unkeyed{}
	}
	if !idle {
		t.writer.Add([]byte{byte(t.id.Index), byte(t.part.End())})
	}
	held := t.writer.Cut(t.nextCut)
	pieces := []twophase.Held{{Committed: held.Committed}}
	for _, batch := range held.Batches {
		pieces = append(pieces, twophase.Held{Batches: []twophase.Batch{batch}})
	}
	list := taskstate.List{Name: "sink", Mode: taskstate.Split}
	for _, piece := range pieces {
		key := explore.Fingerprint(values, &piece).Bytes()
		w.pieces[key], list.Elements = piece, append(list.Elements, key[:])
	}
	return taskstate.Unkeyed{Lists: []taskstate.List{list}}
}

// committerChores follows the loop of the committer's driver, which asks again when a message is lost.
func (w *world) committerChores(o *owner, t *worker, add func(action, int, ...action)) {
	c := t.committer
	if c == nil {
		return
	}
	if c.Settled() && c.Round <= t.completed {
		add(beginRound, 0)
	}
	if _, due := c.Next(); due {
		add(commitOutput, 0, outputFaults...)
	}
	for _, writer := range c.Missing() {
		if !slices.ContainsFunc(o.network, func(l *letter) bool {
			return l.action == deliverRequest && l.slot == writer && l.request.Covered == c.Round ||
				l.action == deliverReply && l.reply.Writer == writer && l.reply.Covered == c.Round
		}) {
			add(askWriter, writer)
		}
	}
}

func (w *world) applyToOutput(o *owner, m move) {
	if m.action == landOutput {
		to := w.target.Edit(values)
		w.commit(to.late[m.item])
		to.late = slices.Delete(to.late, int(m.item), int(m.item)+1)
		return
	}
	t := o.workers[m.slot].Edit(values)
	c := t.committer
	switch commit, _ := c.Next(); m.action {
	case beginRound:
		c.Completed(t.completed)
		c.Begin()
	case askWriter:
		o.post(inside{action: deliverRequest, slot: int(m.item), request: c.Request()})
	case loseCommitted:
		w.commit(commit)
	case delayOutput:
		to := w.target.Edit(values)
		to.late = append(to.late, commit)
	default:
		w.commit(commit)
		if c.Done(commit.Instant); c.Settled() {
			for writer := range c.Heard {
				o.post(inside{action: deliverRequest, slot: writer, request: c.Request()})
			}
		}
	}
}

func (w *world) deliverToSink(o *owner, l *letter) {
	t := o.workers[l.slot].Edit(values)
	if l.action == deliverReply {
		w.must(t.committer.Receive(l.reply))
		return
	}
	// The reply to a receipt is thrown away.
	if reply, ok := t.writer.Answer(l.request); ok && (l.request.Committed < l.request.Covered || !w.heard(o, l.slot)) {
		o.post(inside{action: deliverReply, reply: reply})
	}
}

func (w *world) heard(o *owner, writer int) bool {
	host := o.workers[0].Read()
	return host != nil && !slices.Contains(host.committer.Missing(), writer)
}
