package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
)

// The job has two pipelines. Every task of read sends to every task of apply, so
// they are one region. A task of copy only writes output, and is a region by itself.
const (
	readOperator  = "read"
	applyOperator = "apply"
	copyOperator  = "copy"
)

var copiedPartitionList = []int{4, 5, 6}

// task is one attempt of a task. Its process's goroutine owns it.
type task struct {
	*cairn.Store
	process *process

	// A source has a reader, and a task of apply has tables and a channel from each task of read.
	reader *reader
	tables *tables
	inputs []channel
	// downstream is the tasks that this one sends to.
	downstream []*task
	output     *filesink.Writer
	committer  *sink.Committer

	// stoppedAt is the latest stop that the source has cut.
	stoppedAt cairn.CheckpointID
	finished  bool
}

type channel struct {
	queue []item
	ended bool
}

// item is a record, unless it is a barrier.
type item struct {
	record  record
	barrier *cairn.Trigger
}

// openTask restores a task as if in another process: nothing reaches it but serialized messages.
func (p *process) openTask(id cairn.TaskID) (*task, error) {
	assignment, err := p.job.Assign(p.ctx, id)
	if err != nil {
		return nil, err
	}
	if p.owner.Store(new(sealed.Open(assignment))); len(sealed.Open(assignment).State.Parts) > 1 {
		p.note("restore of several parts")
	}
	up, down := &link{process: p}, &link{process: p}
	store, err := p.openOrPromote(carried(p.run, assignment), func(report cairn.Report) {
		up.send("report", func() { p.receive(carried(p.run, report)) })
	})
	if err != nil {
		return nil, err
	}
	t := &task{Store: store, process: p}
	if err = t.declare(); err == nil {
		err = p.job.Connect(assignment, func(command cairn.Command) {
			kind := map[bool]string{false: "notice", true: "trigger"}[sealed.Open(command).Trigger != nil]
			down.send(kind, func() { store.Receive(carried(p.run, command)) })
		})
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return t, nil
}

func (t *task) declare() (err error) {
	p, info := t.process, t.Info()
	switch info.Task.Operator {
	case readOperator:
		t.reader, err = openReader(t.Store, p.history, keyedPartitionList, p.ballast)
	case copyOperator:
		t.reader, err = openReader(t.Store, p.history, copiedPartitionList, 0)
	default:
		t.tables, err = openTables(p.run, t.Store)
	}
	if info.Finished {
		p.note("restore of a finished task")
	}
	if err != nil || info.Task.Operator != p.sinkOperator {
		return err
	}
	if t.output, err = filesink.NewWriter(t.Store, p.sink); err == nil && info.Task.Index == 0 {
		t.committer, err = filesink.NewCommitter(t.Store, p.sink, p.ask)
	}
	return err
}

// step does the task's work for one tick.
func (t *task) step() error {
	triggers, err := t.RunDue()
	if err == nil && t.committer != nil {
		err = t.committer.Err()
	}
	switch {
	case err != nil:
		return err
	case t.finished && t.process.dice.percent(20):
		return t.Finish(t.process.ctx) // in case the report was lost
	case t.finished:
		return nil
	case len(triggers) == 0 && t.process.stormy.Load() && t.process.dice.below(600) == 0:
		t.purge()
		return nil
	case t.reader != nil:
		return t.stepSource(triggers)
	}
	return t.stepKeyed()
}

func (t *task) stepSource(triggers []cairn.Trigger) error {
	p := t.process
	for _, trigger := range triggers {
		if trigger.IsStop() {
			t.stoppedAt = trigger.ID
		}
		for _, next := range t.downstream {
			t.push(next, item{barrier: new(carried(p.run, trigger))})
		}
	}
	if p.last != nil && p.last.ID() == t.stoppedAt || p.lull.Load() {
		return nil
	}
	if t.reader.exhausted() {
		return t.finish()
	}
	return t.reader.read(p.dice.below(4), func(r record) error {
		for _, next := range t.downstream {
			if next.tables.wants(r) {
				t.push(next, item{record: r})
			}
		}
		return t.emit(r)
	})
}

func (t *task) push(to *task, m item) {
	input := &to.inputs[t.Info().Task.Index]
	input.queue = append(input.queue, m)
}

func (t *task) emit(r record) (err error) {
	if t.output != nil {
		_, err = fmt.Fprintln(t.output, r.partition, r.offset)
	}
	return err
}

// stepKeyed takes some of the records that have arrived, and aligns the barriers.
func (t *task) stepKeyed() error {
	for i := range t.inputs {
		input := &t.inputs[i]
		for len(input.queue) > 0 && input.queue[0].barrier == nil && t.process.dice.percent(95) {
			r := input.queue[0].record
			input.queue = input.queue[1:]
			err := t.tables.apply(r)
			if err == nil && t.tables.owns(r.key) {
				err = t.emit(r)
			}
			if err != nil {
				return err
			}
		}
	}
	var blocked []*channel
	for i := range t.inputs {
		if input := &t.inputs[i]; len(input.queue) > 0 && input.queue[0].barrier != nil {
			blocked = append(blocked, input)
		} else if len(input.queue) > 0 || !input.ended {
			return nil
		}
	}
	if len(blocked) == 0 {
		return t.finish()
	}
	if err := t.align(blocked); err != nil {
		return err
	}
	return t.stepKeyed()
}

// align takes the oldest barrier off the inputs. If a source never got its trigger, there can be no cut.
func (t *task) align(blocked []*channel) error {
	p := t.process
	oldest := *slices.MinFunc(blocked, func(a, b *channel) int { return int(a.queue[0].barrier.ID) - int(b.queue[0].barrier.ID) }).queue[0].barrier
	aligned := true
	for _, input := range blocked {
		if input.queue[0].barrier.ID == oldest.ID {
			input.queue = input.queue[1:]
		} else {
			aligned = false
		}
	}
	if !aligned || p.dice.below(300) < p.weather.Load().network {
		t.Decline(oldest, faultstore.ErrInjected)
		return nil
	}
	return t.Cut(oldest)
}

// purge may fail, and the task goes on.
func (t *task) purge() {
	p := t.process
	ctx, cancel := context.WithTimeout(p.ctx, requestTimeout)
	defer cancel()
	if err := t.Purge(ctx); err != nil {
		p.note("purge failed", t.Info().Task, err)
		if !errors.Is(err, cairn.ErrMaterializationSkipped) {
			p.judge(err)
		}
		return
	}
	p.note("purge", t.Info().Task)
}

// finish leaves a failure to be tried again at the next step.
func (t *task) finish() error {
	p := t.process
	ctx, cancel := context.WithTimeout(p.ctx, requestTimeout)
	defer cancel()
	if err := t.Finish(ctx); err != nil {
		p.note("finish failed", t.Info().Task, err)
		p.judge(err)
		return nil
	}
	p.note("task finished", t.Info().Task)
	p.finishers.Store(t.Info().Attempt, true)
	t.finished = true
	for _, next := range t.downstream {
		next.inputs[t.Info().Task.Index].ended = true
	}
	return nil
}
