package rawstate

import (
	"math"
	"time"
)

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
