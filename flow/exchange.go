package flow

import (
	"fmt"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/state"
)

const (
	// roundsInFlight is how far the reader may be ahead of the slowest task.
	roundsInFlight = 4
	// roundRecords is the largest size of a round, and how far a partition is read ahead.
	roundRecords = 4096
	// overflowRecords is the most that a task holds for one input of the next stage before it sends them ahead.
	overflowRecords = 16 * roundRecords
)

// round is one pass through all tasks. The reader fills it in before it sends the round's
// batches, and uses it again when every task has let go of it.
type round struct {
	// slot says which inboxes and buffers the round uses.
	slot int
	// size is the most records to take for it. It starts small, and follows the output that they cause.
	size int
	// triggers are the barriers at its end.
	triggers []cairn.Trigger
	// ending says that it carries the end of the input, and last that every task is to finish after it.
	ending, last bool
	// reached is the last watermark of the input. What its end fires moves event time no further.
	reached int64

	// holders counts the tasks that have yet to let go.
	holders atomic.Int64
	// behind says that a task still has due timers, which it fires in later rounds.
	behind atomic.Bool
	// heavy says that a task has put out over roundBytes.
	heavy atomic.Bool
}

// stamp gives a record its time, and its place among all others.
type stamp struct {
	at int64
	// watermark is the one that came before the record.
	watermark int64
	// serial numbers the records that the reader takes. What a stage makes of one inherits it.
	serial uint64
}

type item[K, T any] struct {
	stamp
	key    K
	record T
}

// batch is what one task sends another in a round. The receiver has the items until it lets go of the round.
type batch[K, T any] struct {
	from  int
	items []item[K, T]
	// watermark is the sender's at the end of the round.
	watermark int64
	// overflow marks items that are sent ahead of the round's batch.
	overflow bool
}

// exchange is the way into a stage's tasks.
type exchange[K, T any] struct {
	name    string
	senders int
	// inboxes has a channel for each task and slot, so that no task meets a later round early.
	inboxes [][roundsInFlight]chan batch[K, T]
}

// openInboxes is for a stage's next task. The tasks before it are open, so the senders are known.
func (x *exchange[K, T]) openInboxes() (inboxes [roundsInFlight]chan batch[K, T]) {
	for slot := range inboxes {
		inboxes[slot] = make(chan batch[K, T], x.senders)
	}
	x.inboxes = append(x.inboxes, inboxes)
	return inboxes
}

// outbox is one task's end of an exchange.
type outbox[K, T any] struct {
	task *task
	to   *exchange[K, T]
	from int
	// buffers has the items for each slot and task, and held counts those of this round.
	buffers [roundsInFlight][][]item[K, T]
	held    int
}

// connect routes a stream's records to the tasks that own their keys (duty 3).
func connect[K, T, Wrapped any](in Keyed[K, T], x *exchange[K, Wrapped], wrap func(T) Wrapped) {
	in.stream.steps = append(in.stream.steps, func(t *task) (func(T) error, error) {
		tasks := t.run.parallelism
		router, err := state.NewRouter(in.keys, t.run.job.KeyGroups(), tasks)
		if err != nil {
			return nil, fmt.Errorf("the keys of stage %q: %w", x.name, err)
		}
		o := &outbox[K, Wrapped]{task: t, to: x, from: x.senders}
		x.senders++
		for slot := range o.buffers {
			o.buffers[slot] = make([][]item[K, Wrapped], tasks)
		}
		t.outboxes = append(t.outboxes, o.send)
		return func(record T) error {
			key, owner := in.key(record), 0
			if tasks > 1 {
				var err error
				if owner, err = router.Task(key); err != nil {
					return fmt.Errorf("the key for stage %q: %w", x.name, err)
				}
			}
			buffer := &o.buffers[t.round.slot][owner]
			*buffer = append(*buffer, item[K, Wrapped]{t.stamp, key, wrap(record)})
			if o.held++; o.held == overflowRecords {
				return o.send(true)
			}
			return nil
		}, nil
	})
}

// send gives every task its batch, empty or not.
func (o *outbox[K, T]) send(overflow bool) error {
	t, buffers := o.task, o.buffers[o.task.round.slot]
	o.held = 0
	for to, items := range buffers {
		if buffers[to] = items[:0]; overflow {
			buffers[to] = nil // the round is not over, so the receiver may still have it
		}
		select {
		case o.to.inboxes[to][t.round.slot] <- batch[K, T]{o.from, items, t.watermark, overflow}:
		case <-t.run.ctx.Done():
			return t.run.ctx.Err()
		}
	}
	return nil
}
