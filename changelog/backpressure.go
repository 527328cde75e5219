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

// longestPause is how long a write waits just before it would block.
const longestPause = 40 * time.Millisecond

// afterWrites is the upkeep of a write, which may also seal and wait.
func (b *Backend) afterWrites(ctx context.Context) error {
	b.join()
	b.unchecked = false
	if b.segmentFull() {
		b.seal()
	}
	if excess := b.upkeep(); excess > 0 {
		return b.block(ctx)
	} else if zone := b.limits.share / 16; excess > -zone && b.busy() {
		// Many short waits let the owner take its cuts, where one long wait would not.
		b.pause(time.Duration(float64(longestPause) * float64(zone+excess) / float64(zone)))
	} else if b.outrunsShortening() {
		b.pause(longestPause)
	}
	return nil
}

// busy reports whether the background has work whose end frees memory, or whose end has not been observed.
func (b *Backend) busy() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.feeding > 0 || b.mu.heldBytes > 0
}

// pause waits for the background, but no longer than the given time.
func (b *Backend) pause(longest time.Duration) {
	timer := time.NewTimer(min(longest, b.config.WriteTimeout))
	defer timer.Stop()
	b.counts.stalls++
	b.await(b.ctx, timer.C)
}

// block waits until the memory is within the share, or nothing more can be freed.
func (b *Backend) block(ctx context.Context) error {
	timeout := time.NewTimer(b.config.WriteTimeout)
	defer timeout.Stop()
	if b.replaying {
		timeout.Stop() // Open has its context instead
	}
	b.counts.stalls++
	defer b.observe()
	if b.open.Size() > b.limits.smallSegment {
		b.seal() // or the wait could be for memory that only this goroutine can free
	}
	for {
		excess, unfinished := b.review(max(trimStep, b.table.Size()/8))
		if err := b.usable(); err != nil || excess <= 0 {
			return err
		}
		if unfinished && b.feeding == 0 {
			continue
		}
		if !b.busy() {
			return nil
		}
		if b.await(ctx, timeout.C) {
			continue
		}
		if ctx.Err() != nil {
			return b.fail(context.Cause(ctx))
		}
		return b.fail(errors.Join(fmt.Errorf("a write waited %v: %w", b.config.WriteTimeout, ErrBackPressure), b.Stats().UploadErr))
	}
}

// await lets go of the table until the background has made progress, and reports whether it has.
func (b *Backend) await(ctx context.Context, timeout <-chan time.Time) (progressed bool) {
	start := time.Now()
	b.tableMu.Unlock()
	select {
	case <-b.progress:
		progressed = true
	case <-ctx.Done():
	case <-timeout:
	}
	b.tableMu.Lock()
	b.counts.stallTime += time.Since(start)
	return progressed
}
