package changelog

import (
	"runtime"
	"time"
)

// longestLead is about how long the largest segment takes to store.
const longestLead = 200 * time.Millisecond

// cadence follows the cuts, and guesses from the last two when the next will come.
type cadence struct {
	last     time.Time
	interval time.Duration
	// owesTurn is set from a cut until the owner has made way for it.
	owesTurn bool
}

func (c *cadence) cut(now time.Time) {
	if !c.last.IsZero() {
		c.interval = now.Sub(c.last)
	}
	c.last, c.owesTurn = now, true
}

// makeWay yields once after each cut. The goroutines that a cut starts queue behind
// the owner, and while the other cores are busy they would wait out its time slice.
func (c *cadence) makeWay() {
	if c.owesTurn {
		c.owesTurn = false
		runtime.Gosched()
	}
}

// isNear reports whether a cut is likely so soon that it would wait for a large segment.
func (c *cadence) isNear(now time.Time) bool {
	return (now.Sub(c.last) - c.interval).Abs() < min(c.interval/6, longestLead)
}

// segmentFull lets a segment grow past the usual size while its keys keep coming
// back and all fit the table: sealing then would log them over and over. It gets a head start on a cut.
func (b *Backend) segmentFull() bool {
	if b.open.Rewrites() > b.open.Records()/32 && b.open.Waste() < b.limits.smallSegment/2 && b.table.Size() < b.limits.share/2 {
		return b.open.Size() >= b.limits.largeSegment || b.open.Size() >= b.limits.smallSegment && b.cadence.isNear(time.Now())
	}
	return b.open.Size() >= b.limits.smallSegment
}
