package changelog

import (
	"context"
	"math"
	"time"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/segment"
)

const (
	// entryOverhead estimates what a key costs in the table beyond its bytes.
	entryOverhead = 40
	// readCost is the credit that a read uses, so that upkeep goes on without writes.
	readCost = 16
	minShare = 16 << 10
)

// limits divides a backend's share of the budget. The table and the log (the open
// segment, and sealed ones that are not yet both stored and applied) draw on the
// same share, and either may use most of what the other leaves.
type limits struct {
	share int
	// logFloor is the part that the table must leave to the log.
	logFloor int
	// A segment is sealed at smallSegment, so that little is left to upload at a cut.
	// One that is absorbing rewrites may grow to largeSegment.
	smallSegment, largeSegment int
	// round is the credit between two rounds of upkeep.
	round         int
	largestCached int
	// rowHead is how much of the start of a row a scan may bring into the table.
	rowHead int
}

func limitsFor(budget int64) limits {
	share := int(min(max(budget, minShare), table.MaxSize, math.MaxInt/8))
	return limits{
		share:         share,
		logFloor:      share / 3,
		smallSegment:  min(share/16, 4<<20),
		largeSegment:  min(share/6, segment.MaxSize/2),
		round:         min(share/64, 64<<10),
		largestCached: share / 16,
		rowHead:       min(share/64, 64<<10),
	}
}

// load is a reading of what the log costs.
type load struct {
	// held is the memory of the open and the sealed segments.
	held int
	// unfed is the size of the sealed segments that the delegate lacks, and pinned
	// an upper bound on what their keys hold in the table.
	unfed, pinned int
	unfedSegments int
	// feedingSince is when the feeder began its present step, or zero if it is idle.
	feedingSince time.Time
}

// observe exchanges news with the background, and follows the budget.
func (b *Backend) observe() load {
	b.limits = limitsFor(b.config.Budget.Changelog() - b.downloaded)
	b.counts.steps, b.counts.ownerBytes = b.table.Steps, b.table.Size()+b.open.Size()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mu.published = b.counts
	b.table.SetApplied(b.mu.feed.applied)
	feed := &b.mu.feed
	return load{held: b.mu.heldBytes + b.open.Size(), unfed: feed.bytes, pinned: feed.pinned, unfedSegments: len(feed.segments), feedingSince: feed.busySince}
}

// upkeep evicts from the table in proportion to the credit spent, and renews the credit.
func (b *Backend) upkeep() load {
	const effortPerByte = 16
	spent := b.limits.round - b.credit
	now := b.review()
	// The slack spares the table when the log briefly overshoots: a write then waits instead.
	share, slack := b.limits.share, b.limits.share/8
	b.table.Trim(share-max(b.limits.logFloor, min(now.held, share)-slack), effortPerByte*spent)
	b.credit = b.limits.round
	return now
}

// review is observe, and starts the feeder early enough that writes need not wait for it.
func (b *Backend) review() load {
	now := b.observe()
	if now.unfed > b.logLimit()/2 || now.unfedSegments > maxUnfed || b.pinRoom(now, b.limits.share/4, b.limits.share/2) < 0 {
		b.requestFeed()
	}
	return now
}

func (b *Backend) logLimit() int { return max(b.limits.logFloor, b.limits.share-b.table.Size()) }

// pinRoom is negative if the table is larger than size, with perhaps more than limit that it cannot evict.
func (b *Backend) pinRoom(now load, limit, size int) int {
	return max(limit-now.pinned, size-b.table.Size())
}

func (b *Backend) beforeRead() {
	if b.credit -= readCost; b.credit < 0 {
		b.upkeep()
		b.unchecked = true
	}
}

// afterWrites is the upkeep of a write, which may also seal and wait.
func (b *Backend) afterWrites(ctx context.Context) error {
	b.unchecked = false
	if b.segmentFull() {
		b.seal()
	}
	now := b.upkeep()
	if b.room(now) < 0 {
		return b.stall(ctx)
	}
	b.pace(now)
	return nil
}

// segmentFull lets a segment grow past the usual size while its keys keep coming
// back and all fit the table: sealing then would log them over and over.
func (b *Backend) segmentFull() bool {
	absorbing := b.replaying || b.open.Rewrites() > b.open.Records()/32 && b.table.Size() < b.limits.share/2
	if absorbing {
		return b.open.Size() >= b.limits.largeSegment
	}
	return b.open.Size() >= b.limits.smallSegment || b.grown >= b.limits.share/16
}
