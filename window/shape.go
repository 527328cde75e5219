package window

import (
	"errors"
	"fmt"
	"time"
)

// Shape says which windows there are. Its durations are whole milliseconds.
type Shape struct{ size, step, gap, lateness time.Duration }

// Tumbling windows follow each other without overlap, from the Unix epoch.
func Tumbling(size time.Duration) Shape { return Sliding(size, size) }

// Sliding windows start at every multiple of step, which must not exceed size.
func Sliding(size, step time.Duration) Shape { return Shape{size: size, step: step} }

// Sessions are runs of a key's records that are less than gap apart. A session
// starts with its first record and ends a gap after its last.
func Sessions(gap time.Duration) Shape { return Shape{gap: gap} }

// AllowLateness keeps each window open for that long after its result. A record
// that comes in that time gives an updated result at once. The default is none.
func (s Shape) AllowLateness(lateness time.Duration) Shape {
	s.lateness = lateness
	return s
}

// String describes the shape.
func (s Shape) String() string {
	// This text is part of a stored definition.
	switch {
	case s.gap != 0:
		return fmt.Sprintf("sessions with a gap of %v and %v of lateness", s.gap, s.lateness)
	case s.step == s.size:
		return fmt.Sprintf("tumbling windows of %v with %v of lateness", s.size, s.lateness)
	default:
		return fmt.Sprintf("windows of %v that slide by %v, with %v of lateness", s.size, s.step, s.lateness)
	}
}

func (s Shape) validate() error {
	if s.gap <= 0 && (s.size <= 0 || s.step <= 0) {
		return errors.New("its size and step, or its gap, must be above zero")
	}
	if s.step > s.size {
		return fmt.Errorf("a step of %v would leave records between windows of %v", s.step, s.size)
	}
	return checkDurations(s.lateness, s.size, s.step, s.gap)
}

func (s Shape) overlaps() bool { return s.step < s.size }

func checkDurations(lateness time.Duration, others ...time.Duration) error {
	if lateness < 0 {
		return fmt.Errorf("a lateness of %v is negative", lateness)
	}
	for _, d := range append(others, lateness) {
		if d%time.Millisecond != 0 {
			return fmt.Errorf("%v is not a whole number of milliseconds", d)
		}
	}
	return nil
}

// Span is the time that a window covers: from Start, up to but without End.
type Span struct{ Start, End int64 }

// grid is the arithmetic of tumbling and sliding windows, which are known by their ends.
type grid struct{ size, step int64 }

func (s Shape) grid() grid { return grid{s.size.Milliseconds(), s.step.Milliseconds()} }

// endAfter returns the first end of a window that is later than at.
func (g grid) endAfter(at int64) int64 { return floorTo(at-g.size, g.step) + g.step + g.size }

func (g grid) span(end int64) Span { return Span{end - g.size, end} }

// pane returns the latest start or end of a window that is not after at.
func (g grid) pane(at int64) int64 { return max(floorTo(at, g.step), g.endAfter(at)-g.step) }

// floorTo rounds down to a multiple of unit, also before 1970.
func floorTo(at, unit int64) int64 { return at - (at%unit+unit)%unit }
