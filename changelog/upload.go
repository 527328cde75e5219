package changelog

import (
	"fmt"
	"math"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cairn-state/cairn/internal/store/objects"
)

// segmentOverhead estimates the bookkeeping of a sealed segment.
const segmentOverhead = 512

// seal hands the open segment to the background, unless it is empty.
func (b *Backend) seal() { b.detach()() }

// detach puts the open segment in the log, and returns what starts the work on it.
func (b *Backend) detach() (start func()) {
	b.table.Flush()
	draft := b.open.Seal()
	if draft.Records() == 0 || b.replaying { // replayed changes are in the log already
		return draft.Free
	}
	b.mu.Lock()
	u := b.mu.log.append(int64(draft.Size()), b.config.Objects != nil)
	b.mu.Unlock()
	if u == nil {
		return draft.Free
	}
	draftCost := draft.Size() + segmentOverhead
	b.charge(draftCost)
	return func() {
		b.workers.Go(func() {
			data, _ := draft.Encode(b.config.Groups)
			b.workers.Go(draft.Free) // the upload need not wait for the system to take the pages back
			cost := len(data) + segmentOverhead
			b.charge(cost - draftCost)
			b.upload(u, data)
			b.pools.Sequential.Free(data)
			b.charge(-cost)
		})
		if b.config.OnSeal != nil {
			b.config.OnSeal()
		}
	}
}

// charge changes what the sealed segments cost, which are in memory until their uploads have ended.
func (b *Backend) charge(bytes int) {
	b.mu.Lock()
	b.mu.heldBytes += bytes
	b.mu.Unlock()
	if bytes < 0 {
		b.progress.Raise()
	}
}

const (
	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 10 * time.Second
)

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
