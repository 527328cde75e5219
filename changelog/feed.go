package changelog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// maxUnfed bounds the segments in one merge, however small they are.
const maxUnfed = 1024

// feedQueue is the feeder's work. The backend's mutex guards it.
type feedQueue struct {
	// segments are sealed but not applied, oldest first. They stay here while being applied.
	segments      []*sealed
	bytes, pinned int
	// The delegate has the records below applied; those below sealed are at least in segments.
	applied, sealed segment.Stamp
	// wanted asks for all segments to be applied. It stays set until they are.
	wanted bool
	// busySince is when the feeder began its present step, or zero if it has none.
	busySince time.Time
	// captures wait for their turn, in order; taken ones wait for their callers.
	captures, taken []*Capture
}

func (q *feedQueue) push(s *sealed) {
	q.segments, q.sealed = append(q.segments, s), s.end
	q.bytes, q.pinned = q.bytes+s.cost, q.pinned+s.pinned
}

// next returns the segments to apply now, and the capture to take after them, if any.
func (q *feedQueue) next() ([]*sealed, *Capture) {
	if len(q.captures) == 0 {
		if q.wanted = q.wanted && len(q.segments) > 0; q.wanted {
			return slices.Clone(q.segments), nil
		}
		return nil, nil
	}
	capture, n := q.captures[0], 0
	for n < len(q.segments) && q.segments[n].end <= capture.stamp {
		n++
	}
	q.captures = slices.Delete(q.captures, 0, 1)
	return slices.Clone(q.segments[:n]), capture
}

func (q *feedQueue) pop(n int) {
	for _, s := range q.segments[:n] {
		q.bytes, q.pinned, q.applied = q.bytes-s.cost, q.pinned-s.pinned, s.end
	}
	q.segments, q.wanted = slices.Delete(q.segments, 0, n), false
}

func (b *Backend) requestFeed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.mu.feed.wanted {
		b.mu.feed.wanted = true
		b.wakeFeeder.Raise()
	}
}

// feed is the one goroutine that changes the delegate and takes its snapshots.
func (b *Backend) feed() {
	for b.ctx.Err() == nil {
		b.mu.Lock()
		segments, capture := b.mu.feed.next()
		if b.mu.feed.busySince = (time.Time{}); len(segments) > 0 || capture != nil {
			b.mu.feed.busySince = time.Now()
		}
		b.mu.Unlock()
		err := b.usable()
		if err == nil && len(segments) > 0 {
			err = b.feedSegments(segments)
		}
		if capture != nil {
			capture.take(err)
		} else if err != nil || len(segments) == 0 {
			select {
			case <-b.wakeFeeder:
			case <-b.ctx.Done():
			}
		}
	}
}

func (b *Backend) feedSegments(segments []*sealed) error {
	blocks := make([][]segment.Block, len(segments))
	for i, s := range segments {
		<-s.encoded
		blocks[i] = s.blocks
	}
	if err := b.apply(b.ctx, blocks, segments[len(segments)-1].replayed); err != nil {
		if b.ctx.Err() != nil {
			return statebackend.ErrClosed
		}
		return b.fail(err)
	}
	b.mu.Lock()
	b.mu.feed.pop(len(segments))
	b.mu.Unlock()
	for _, s := range segments {
		b.letGo(s)
	}
	b.progress.Raise()
	return nil
}

// apply gives the delegate the outcome of a run of segments as one batch.
// After an error the delegate may hold a part of it.
func (b *Backend) apply(ctx context.Context, segments [][]segment.Block, restoring bool) error {
	batch := statebackend.Batch{Restoring: restoring}
	for _, blocks := range segments {
		for _, block := range blocks {
			batch.Bytes += len(block.Data)
		}
	}
	merge := mergeUntilDone
	if restoring {
		merge = mergeAhead
	}
	var mergeErr error
	batch.Changes = func(yield func(statebackend.Change) bool) {
		mergeErr = merge(ctx, segments, segment.KeyOrder, yield)
	}
	err := b.config.Delegate.Apply(batch)
	return errors.Join(mergeErr, err)
}

func mergeUntilDone(ctx context.Context, segments [][]segment.Block, order segment.Order, yield func(statebackend.Change) bool) error {
	const checkEvery = 1 << 12
	var merger segment.Merger
	var changes int
	err := merger.Merge(segments, order, func(change statebackend.Change) bool {
		changes++
		return (changes%checkEvery != 0 || ctx.Err() == nil) && yield(change)
	})
	return errors.Join(err, context.Cause(ctx))
}

// closeFeed ends what the feeder left, once it has stopped.
func (b *Backend) closeFeed() error {
	b.mu.Lock()
	left := b.mu.feed
	b.mu.feed = feedQueue{}
	b.mu.Unlock()
	for _, s := range left.segments {
		b.letGo(s)
	}
	for _, capture := range left.captures {
		capture.take(statebackend.ErrClosed)
	}
	var errs []error
	for _, capture := range left.taken {
		errs = append(errs, capture.snapshot.Close())
	}
	return errors.Join(errs...)
}

// Capture is a snapshot of the delegate that has been asked for.
// Any goroutine may call its methods.
type Capture struct {
	backend *Backend
	end     ref.Position
	stamp   segment.Stamp
	// abandoned is guarded by the backend's mutex.
	abandoned bool

	done     chan struct{}
	snapshot statebackend.Snapshot
	err      error
}

// Capture asks for a snapshot of exactly the segments sealed so far, and returns at
// once. Straight after Cut, that is the state at the cut. Any goroutine may call it.
func (b *Backend) Capture() (*Capture, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.usable(); err != nil {
		return nil, err
	}
	c := &Capture{backend: b, end: b.mu.log.end, stamp: b.mu.feed.sealed, done: make(chan struct{})}
	b.mu.feed.captures = append(b.mu.feed.captures, c)
	b.wakeFeeder.Raise()
	return c, nil
}

// take ends the capture: with err, or else with a snapshot of the delegate as it is.
func (c *Capture) take(err error) {
	b := c.backend
	if err == nil {
		if c.snapshot, err = b.config.Delegate.Snapshot(); err != nil {
			err = b.fail(err)
		}
	}
	b.mu.Lock()
	abandoned := c.abandoned
	if c.err = err; err == nil && !abandoned {
		b.mu.feed.taken = append(b.mu.feed.taken, c)
	}
	close(c.done)
	b.mu.Unlock()
	if err == nil && abandoned {
		if err := c.snapshot.Close(); err != nil {
			b.config.Logger.Warn("an abandoned snapshot was not removed", "error", err)
		}
	}
}

// End returns the position up to which the snapshot holds the log.
func (c *Capture) End() ref.Position { return c.end }

// Wait returns the snapshot, once only; the caller closes it. If ctx ends first, or
// the backend is closed, the backend disposes of the snapshot.
func (c *Capture) Wait(ctx context.Context) (statebackend.Snapshot, error) {
	waitErr := await(ctx, c.done)
	b := c.backend
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.mu.feed.taken, c); i >= 0 {
		b.mu.feed.taken = slices.Delete(b.mu.feed.taken, i, i+1)
		return c.snapshot, nil
	}
	c.abandoned = true
	return nil, cmp.Or(waitErr, c.err, b.usable(), errCaptureGone)
}

var errCaptureGone = errors.New("the capture's snapshot was already taken or given up")
