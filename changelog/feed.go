package changelog

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/statebackend"
)

// feedStep is one thing for the feeder to do. One of its fields is set.
type feedStep struct {
	batch   *table.Batch
	survey  *table.Survey
	capture *Capture
	// restoring says that the batch was made while Open was waiting.
	restoring bool
}

// feedQueue is the feeder's work. The backend's mutex guards it.
type feedQueue struct {
	// waiting steps are taken in order. The table has yet to learn of the done ones.
	waiting, done []feedStep
	// taken captures wait for their callers.
	taken []*Capture
	// hurry, if not nil, calls off the tidying that a new step would have to wait for.
	hurry func()
	// pending captures have yet to be taken.
	pending []*Capture
}

// enqueue needs the table's mutex.
func (b *Backend) enqueue(step feedStep) {
	if step.restoring = b.replaying; step.capture == nil {
		b.feeding++
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mu.feed.waiting = append(b.mu.feed.waiting, step)
	if hurry := b.mu.feed.hurry; hurry != nil {
		hurry()
	}
	b.wakeFeeder.Raise()
}

func (b *Backend) dequeue() (step feedStep, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := &b.mu.feed
	if ok = len(q.waiting) > 0; ok {
		step = q.waiting[0]
		q.waiting = slices.Delete(q.waiting, 0, 1)
	}
	return step, ok
}

// feed is the one goroutine that changes the delegate and takes its snapshots.
func (b *Backend) feed() {
	defer b.config.Budget.Watch(b.checkShare)()
	b.checkShare()
	for shrinking := false; b.ctx.Err() == nil; {
		if step, ok := b.dequeue(); ok {
			b.take(step)
		} else if shrinking {
			shrinking = b.shrink()
		} else {
			select {
			case <-b.oversized:
				shrinking = true
			case <-b.wakeFeeder:
			case <-b.ctx.Done():
			}
		}
	}
}

func (b *Backend) take(step feedStep) {
	err := b.usable()
	switch {
	case step.capture != nil:
		step.capture.take(err)
		return
	case err != nil:
		return
	case step.batch != nil:
		err = b.apply(step)
	default:
		err = b.survey(step.survey)
	}
	if err != nil {
		if b.ctx.Err() == nil {
			_ = b.fail(err) // the owner's next call returns it
		}
		return
	}
	b.mu.Lock()
	b.mu.feed.done = append(b.mu.feed.done, step)
	b.mu.Unlock()
	b.progress.Raise()
}

// apply gives up when the backend closes. After an error the delegate may hold a part of the batch.
func (b *Backend) apply(step feedStep) error {
	turn := b.newTurn()
	changes := func(yield func(statebackend.Change) bool) {
		step.batch.Changes(turn)(func(change statebackend.Change) bool {
			turn.Did(len(change.Key))
			return b.ctx.Err() == nil && yield(change)
		})
	}
	err := b.config.Delegate.Apply(statebackend.Batch{Changes: changes, Bytes: step.batch.Bytes, Restoring: step.restoring})
	return cmp.Or(err, context.Cause(b.ctx))
}

func (b *Backend) survey(survey *table.Survey) error {
	reader := b.config.Delegate.NewReader()
	span := statebackend.Span{Lower: statebackend.AppendHeader(nil, survey.Groups.Start, 0), Upper: statebackend.AppendHeader(nil, survey.Groups.End, 0)}
	turn := b.newTurn()
	err := reader.Scan(span, func(key, value []byte) bool {
		turn.Did(len(key) + len(value))
		return survey.Visit(key)
	})
	return errors.Join(err, reader.Close())
}

func (b *Backend) newTurn() *rightofway.Turn { return rightofway.Of(b.config.Budget).NewTurn() }

// closeFeed ends what the feeder left, once it has stopped.
func (b *Backend) closeFeed() error {
	b.mu.Lock()
	left := b.mu.feed
	b.mu.feed = feedQueue{}
	b.mu.Unlock()
	for _, step := range left.waiting {
		b.take(step)
	}
	var errs []error
	for _, capture := range left.taken {
		errs = append(errs, capture.snapshot.Close())
	}
	return errors.Join(errs...)
}
