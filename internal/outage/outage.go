// Package outage decides when failures in a row are more than an outage to ride out.
package outage

import "time"

// Patience is how long storage may be away, by default, before anything gives up.
const Patience = 5 * time.Minute

// Streak is the failures since the last success. It keeps no clock; the zero value has none.
type Streak struct {
	Count int
	since time.Time
}

// Fail counts a failure, and reports whether to give up. That is at the user's
// limit; or if that is 0, once both the usual limit and Patience are used up.
func (s *Streak) Fail(now time.Time, limit, usual int) (giveUp bool) {
	s.Count++
	if limit > 0 {
		return s.Count >= limit
	}
	if s.Count == 1 {
		s.since = now
	}
	return s.Count >= usual && now.Sub(s.since) > Patience
}
