package rawstate

import "go.uber.org/atomic"

// Output measures the results that a task's sinks keep in its operator state, so
// that a runner can cut for them, and hold its input back while they pile up.
type Output struct {
	// Uncut is the bytes added since the last cut. Only the owner uses it.
	Uncut int
	// Held is the bytes that have been cut, and are not known to be committed.
	Held atomic.Int64
}

// Output returns the store's gauge, which its sinks keep up to date.
func (s *Store) Output() *Output { return &s.output }

// ReleaseOutput takes committed bytes off the gauge, and wakes the owner. Any goroutine may call it.
func (s *Store) ReleaseOutput(bytes int64) {
	if bytes > 0 {
		s.output.Held.Sub(bytes)
		s.wake()
	}
}
