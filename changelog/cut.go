package changelog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
)

const (
	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 10 * time.Second
)

// Cut is the keyed state at one instant, on its way to storage.
// Any goroutine may call its methods.
type Cut struct {
	number  uint64
	parts   []ref.Part
	adopted bool
	uploads []*upload
	origin  ref.Position
	// missing counts the uploads still to be stored, under the backend's mutex.
	missing int
	done    chan struct{}
	err     error
}

// Cut seals the open segment and fixes the base and the log that hold the state
// as it is now. It does not wait for I/O. Only the owner may call it.
func (b *Backend) Cut() (*Cut, error) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	if err := b.usable(); err != nil {
		return nil, err
	}
	if b.config.Objects == nil {
		return nil, errors.New("a backend that keeps no log cannot be cut")
	}
	b.cadence.cut(time.Now())
	start := b.detach()
	b.observe()
	b.mu.Lock()
	cut := b.mu.log.cut()
	b.mu.Unlock()
	start() // only now, so that the cut sees how the first attempt ends
	return cut, nil
}

func (c *Cut) names(u *upload) bool {
	return u.position >= c.origin && u.position < c.origin+ref.Position(len(c.uploads))
}

// Wait returns the cut's parts once all their segments are stored. It fails if the
// first attempt to upload one of them does, or one that began after the cut.
func (c *Cut) Wait(ctx context.Context) ([]ref.Part, error) {
	if err := await(ctx, c.done); err != nil {
		return nil, err
	}
	if c.err != nil {
		return nil, c.err
	}
	parts := slices.Clone(c.parts)
	for i, part := range c.parts {
		log := slices.Clip(part.Log)
		for _, u := range c.uploads {
			log = append(log, ref.Segment{Position: part.End() + (u.position - c.origin), Object: u.object})
		}
		parts[i].Log = log
	}
	return parts, nil
}

// await waits for done, and prefers it if ctx has ended too.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return context.Cause(ctx)
	}
}

// Base returns the ID of the base that the cut names, if that came from Adopt.
func (c *Cut) Base() (ref.MaterializationID, bool) {
	if !c.adopted {
		return 0, false
	}
	return c.parts[0].Base.ID, true
}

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

// upload tries until the segment is stored, or nothing needs it any more.
func (b *Backend) upload(u *upload, data []byte) {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = firstRetryDelay, maxRetryDelay
	for first := true; ; first = false {
		lastCut, wanted := b.beginAttempt(u)
		if !wanted {
			return
		}
		if first {
			lastCut = math.MaxUint64
		}
		err := b.attempt(u, data, lastCut)
		if err == nil || b.ctx.Err() != nil {
			return
		}
		b.config.Logger.Warn("a changelog segment was not stored", "error", err)
		var later <-chan time.Time
		b.mu.Lock()
		if b.mu.log.probes(u) {
			later = time.After(delays.NextBackOff())
		}
		b.mu.Unlock()
		select {
		case <-u.retry:
		case <-later:
		case <-b.ctx.Done():
		}
	}
}

// beginAttempt returns the number of the latest cut, and whether to try at all.
func (b *Backend) beginAttempt(u *upload) (lastCut uint64, wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-u.retry: // this attempt answers it
	default:
	}
	if b.ctx.Err() != nil || !b.mu.log.wants(u) {
		b.mu.log.finish(u)
		return 0, false
	}
	return b.mu.log.cuts, true
}

func (b *Backend) attempt(u *upload, data []byte, lastCut uint64) error {
	loan := objects.Lend(data)
	object, err := b.config.Objects.Put(b.ctx, loan, int64(len(data)))
	loan.End()
	b.mu.Lock()
	if err != nil {
		b.mu.log.failed(u, fmt.Errorf("store changelog segment %d: %w", u.position, err), lastCut)
	} else {
		b.mu.log.stored(u, object)
	}
	surplus := err == nil && u.covered
	b.mu.Unlock()
	if surplus && b.ctx.Err() == nil {
		b.config.Objects.Release(object)
	}
	return err
}
