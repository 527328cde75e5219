package changelog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cairn-state/cairn/ref"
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
