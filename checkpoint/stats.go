package checkpoint

import "time"

// Stats counts a coordinator's checkpoints since it opened.
type Stats struct {
	// Completed counts checkpoints, those of stops included, and Savepoints counts savepoints.
	Completed, Savepoints uint64
	// Unchanged counts those of Completed that had nothing to store.
	Unchanged uint64
	// Duration is the sum of the completed checkpoints' durations.
	Duration time.Duration
	// Opened is when the counting began.
	Opened time.Time
	// Failed counts the cuts that did not complete.
	Failed map[Reason]uint64
	// ConsecutiveFailures is the count that Policy.FailureLimit limits.
	ConsecutiveFailures int
	InFlight            int
	// Last is the latest checkpoint, or nil if there is none. For the restored one, Duration is 0.
	Last *Result
}
