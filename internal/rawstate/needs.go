package rawstate

import (
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// UsesEventTime reports whether a declared state fires or expires by the watermark.
func (s *Store) UsesEventTime() bool {
	for _, e := range s.states {
		if e.declared() && (e.Kind == catalog.EventTimers || e.TTL.Clock == layout.EventTime) {
			return true
		}
	}
	return false
}

// ProcessingTimerDue reports whether a declared set has a timer that the clock has reached.
func (s *Store) ProcessingTimerDue() bool {
	for _, e := range s.states {
		if e.queue != nil && e.Kind == catalog.ProcessingTimers && e.queue.alarmAt <= s.now().UnixMilli() {
			return true
		}
	}
	return false
}
