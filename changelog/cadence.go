package changelog

import "time"

// longestLead is about how long the largest segment takes to store.
const longestLead = 200 * time.Millisecond

// cadence guesses when the next cut will come, from the last two.
type cadence struct {
	last     time.Time
	interval time.Duration
}

func (c *cadence) cut(now time.Time) {
	if !c.last.IsZero() {
		c.interval = now.Sub(c.last)
	}
	c.last = now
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
