package changelog

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Capture is a snapshot of the delegate that has been asked for.
// Any goroutine may call its methods.
type Capture struct {
	backend *Backend
	end     ref.Position
	// maxLog is the size of the log from which writes wait for the snapshot.
	maxLog int64
	// prepare runs on the feeder, just before the snapshot.
	prepare func() error
	// abandoned is guarded by the backend's mutex.
	abandoned bool

	done     chan struct{}
	snapshot statebackend.Snapshot
	err      error
}

// Capture seals the open segment, asks for a snapshot of exactly the log so far, and returns
// at once. Straight after Cut, that is the state at the cut. Any goroutine may call it.
func (b *Backend) Capture() (*Capture, error) {
	return b.capture(math.MaxInt64, func() error { return nil })
}

func (b *Backend) capture(maxLog int64, prepare func() error) (*Capture, error) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	if err := b.usable(); err != nil {
		return nil, err
	}
	b.seal()
	for _, batch := range b.table.FreezeAll() {
		b.enqueue(feedStep{batch: batch})
	}
	b.mu.Lock()
	c := &Capture{backend: b, end: b.mu.log.name(), maxLog: maxLog, prepare: prepare, done: make(chan struct{})}
	b.mu.feed.pending = append(b.mu.feed.pending, c)
	b.mu.Unlock()
	b.enqueue(feedStep{capture: c})
	return c, nil
}

// take ends the capture: with err, or else with a snapshot of the delegate as it is.
func (c *Capture) take(err error) {
	b := c.backend
	if err == nil {
		err = c.prepare()
	}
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
	b.mu.feed.pending = slices.DeleteFunc(b.mu.feed.pending, func(other *Capture) bool { return other == c })
	close(c.done)
	b.mu.Unlock()
	b.progress.Raise()
	if err == nil && abandoned {
		if err := c.snapshot.Close(); err != nil {
			b.config.Logger.Warn("an abandoned snapshot was not removed", "error", err)
		}
	}
}

// outrunsShortening reports whether the log has grown too long while a snapshot is being prepared, or a fold made.
func (b *Backend) outrunsShortening() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mu.log.outrunsFold() || slices.ContainsFunc(b.mu.feed.pending, func(c *Capture) bool { return b.mu.log.bytes > c.maxLog })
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

// Adopt makes a stored capture the base of all later cuts, and releases the objects
// that they no longer need. Bases must be adopted in the order of their captures;
// one that is not is logged and ignored. Any goroutine may call it.
func (b *Backend) Adopt(base ref.Base) {
	var freed []ref.Object
	b.mu.Lock()
	fits := b.mu.log.origin <= base.End && base.End <= b.mu.log.end
	if fits && b.ctx.Err() == nil {
		freed = b.mu.log.adopt(ref.Part{Groups: b.config.Groups, Base: &base})
	}
	b.mu.Unlock()
	if !fits {
		b.config.Logger.Error("ignored a base that does not end within the log", "id", base.ID, "end", base.End)
	}
	if len(freed) > 0 && b.config.Objects != nil {
		b.config.Objects.Release(freed...)
	}
}
