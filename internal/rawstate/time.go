package rawstate

import (
	"math"
	"time"

	"github.com/cairn-state/cairn/internal/format/layout"
)

// Watermark returns event time, or false if it has never been advanced.
func (s *Store) Watermark() (int64, bool) { return s.watermark, s.hasWatermark }

// AdvanceWatermark raises event time towards to. It stops at the first pending
// event timer, so that no state expires under a timer that has yet to read it.
func (s *Store) AdvanceWatermark(to int64) error {
	if s.err != nil || s.hasWatermark && to <= s.watermark {
		return s.err
	}
	for _, q := range s.eventQueues {
		if q.earliest.first().at >= to {
			continue
		}
		at, pending, err := q.Next()
		if err != nil {
			return err
		}
		if pending {
			to = min(to, at)
		}
	}
	if s.hasWatermark && to <= s.watermark {
		return nil
	}
	first := !s.hasWatermark
	s.watermark, s.hasWatermark = to, true
	for _, t := range s.sweeper.tables {
		if t.TTL.Clock != layout.EventTime {
			continue
		}
		if first && t.Since == nil {
			t.setSince(to)
		}
		if t.sweepDue() {
			s.wake()
		}
	}
	return nil
}

// alarm wakes the owner at a processing time.
type alarm struct{ timer *time.Timer }

// longestSleep, in milliseconds, fits a time.Duration.
const longestSleep = math.MaxInt64 / int64(time.Millisecond)

func (a *alarm) set(s *Store, at int64) {
	now := s.now().UnixMilli()
	if at <= now {
		a.stop()
		s.wake()
		return
	}
	sleep := time.Duration(min(uint64(at-now), uint64(longestSleep))) * time.Millisecond
	if a.timer == nil {
		a.timer = time.AfterFunc(sleep, s.wake)
	} else {
		a.timer.Reset(sleep)
	}
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}
