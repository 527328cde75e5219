package changelog

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrBackPressure is wrapped by the error of a write that waited past
// Config.WriteTimeout for uploads or for the delegate.
var ErrBackPressure = errors.New("background work fell too far behind the writes")

// The waits that pace writes lie between these. Timers cannot keep a shorter one.
const (
	minPacingWait = time.Millisecond
	maxPacingWait = 50 * time.Millisecond
)

// room returns the bytes that writes may add before they must wait. The last term holds
// the line where the estimate of what is pinned is too low, and eviction has lost ground.
func (b *Backend) room(now load) int {
	share := b.limits.share
	return min(b.logLimit()-now.held, b.pinRoom(now, share/2, share*5/8), b.pinRoom(now, share/32, share+share/16-now.held))
}

// pacing follows the writes through one step of the feeder.
type pacing struct {
	step time.Time // when it began
	room int
	// due is when the writes so far will have been paid for.
	due time.Time
}

// pace slows writes that are about to outrun the feeder. It frees memory only at the
// end of a step, and a caller that waited for that in one piece could take no cut meanwhile.
// So the room that is left is made to last for as long again as the step has taken.
func (b *Backend) pace(load load) {
	if load.feedingSince.IsZero() || b.replaying {
		return
	}
	load.pinned += b.open.Size() + b.grown // or the room would drop all at once, at a seal
	p, room, now := &b.pacing, max(1, b.room(load)), time.Now()
	if !p.step.Equal(load.feedingSince) {
		*p = pacing{step: load.feedingSince, room: room, due: now}
	}
	used := min(1, float64(max(0, p.room-room))/float64(room))
	p.room, p.due = room, p.due.Add(time.Duration(used*float64(now.Sub(p.step))))
	switch wait := min(p.due.Sub(now), maxPacingWait, b.config.WriteTimeout); {
	case wait >= minPacingWait:
		time.Sleep(wait)
		b.counts.stalls++
		b.counts.stallTime += time.Since(now)
	case wait < 0:
		p.due = now // slow writes earn no credit
	}
}

// stall waits until the log is within its limits.
func (b *Backend) stall(ctx context.Context) error {
	start := time.Now()
	timeout := time.NewTimer(b.config.WriteTimeout)
	defer timeout.Stop()
	if b.replaying {
		timeout.Stop() // Open has its context instead
	}
	b.counts.stalls++
	defer func() {
		b.counts.stallTime += time.Since(start)
		b.credit -= max(0, b.table.Size()-b.limits.share+b.limits.logFloor) // what was pinned can go now
		b.upkeep()
	}()
	if b.open.Size() > b.limits.smallSegment {
		b.seal() // or the wait could be for memory that only this goroutine can free
	}
	for b.room(b.observe()) < 0 {
		if err := b.usable(); err != nil {
			return err
		}
		b.requestFeed()
		select {
		case <-b.progress:
		case <-ctx.Done():
			return b.fail(context.Cause(ctx))
		case <-timeout.C:
			return b.fail(errors.Join(fmt.Errorf("a write waited %v: %w", b.config.WriteTimeout, ErrBackPressure), b.Stats().UploadErr))
		}
	}
	return nil
}
