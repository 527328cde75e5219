package changelog

import (
	"math"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/segment"
)

// limits divides a backend's share of the budget between the table and the log:
// the open segment, and the sealed ones that are not yet stored.
//
// The table is trimmed so that both take seven eighths of the share. Its changes are fed
// to the delegate when they take over half of it. If they are fed too slowly to be
// evicted, writes pause in the last sixteenth of the share, and block beyond it.
type limits struct {
	share int
	// A segment is sealed at smallSegment, so that little is left to upload at a cut.
	// One that is absorbing rewrites may grow to largeSegment.
	smallSegment, largeSegment int
	// round is the credit between two rounds of upkeep.
	round int
	// bulk is left out of the share after a large value, for the copies of it that are not counted, or
	// not in time: the caller's, the codec's, a reader's and the log's. It wears off by a round at each upkeep.
	bulk int
}

// copiesOfValue is how many of those there are, with the collector's headroom.
const copiesOfValue = 6

func limitsFor(budget int64) limits {
	share := int(min(max(budget, minShare), table.MaxSize, math.MaxInt/8))
	return limits{
		share:        share,
		smallSegment: min(share/16, 4<<20-128<<10), // with its last round, it fits a buffer of 4 MiB
		largeSegment: min(share/6, segment.MaxSize/2),
		round:        min(share/64, 64<<10),
	}
}

// table returns the table's limit, beside a log of the given size.
func (l limits) table(log int) int { return l.share/8*7 - min(max(log, l.share/16), l.share/2) }

// fullShare is the share before anything is set aside from it. Any goroutine may call it.
func (b *Backend) fullShare() int { return limitsFor(b.config.Budget.Changelog()).share }
