// Package sweep says where a committer must look for the leftovers of dead attempts.
//
// On a bucket that keeps versions, a listing takes longer with every name that was
// ever deleted under its prefix. So a committer looks only at the instants that its
// last round has added, which it can name, and lists its whole stream seldom, and at the end.
package sweep

import (
	"context"
	"math/bits"
	"time"

	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/internal/ending"
)

const (
	// A former owner's writes may land late, so the early rounds whose number is a power of two list everything.
	earlyRounds = 8
	// After those, everything is listed once in so long.
	every = 10 * time.Minute
	// maxNamed is how many instants are worth naming one by one. An idle job leaves long gaps.
	maxNamed = 8
)

// Schedule follows the horizons of one committer. Its zero value is ready.
type Schedule struct {
	horizon sink.Instant
	rounds  uint
	listed  time.Time
}

// Next returns the instants between the last horizon and this one, unless everything must be listed.
// ctx is what Tidy was given.
func (s *Schedule) Next(ctx context.Context, horizon sink.Instant) (added []sink.Instant, everything bool) {
	if ending.Near(ctx) || s.rounds == 0 || horizon.Stream != s.horizon.Stream || horizon.Epoch != s.horizon.Epoch {
		return nil, true
	}
	if horizon.Number <= s.horizon.Number {
		return nil, false
	}
	round := s.rounds + 1
	if round <= earlyRounds && bits.OnesCount(round) == 1 || time.Since(s.listed) >= every || horizon.Number-s.horizon.Number > maxNamed {
		return nil, true
	}
	for instant := s.horizon; instant.Number < horizon.Number; instant.Number++ {
		added = append(added, instant)
	}
	return added, false
}

// Done records that what Next returned has been looked at.
func (s *Schedule) Done(horizon sink.Instant, everything bool) {
	if everything {
		s.listed = time.Now()
	}
	if everything || horizon.Number > s.horizon.Number {
		s.horizon, s.rounds = horizon, s.rounds+1
	}
}
