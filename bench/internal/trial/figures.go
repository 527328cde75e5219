package trial

import (
	"math"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// Percentile returns the least sample that p percent of them do not exceed, or 0 if there are none.
func Percentile(samples []time.Duration, p float64) time.Duration {
	if len(samples) == 0 {
		return 0
	}
	rank := int(math.Ceil(p * float64(len(samples)) / 100))
	return slices.Sorted(slices.Values(samples))[max(rank, 1)-1]
}

// Median returns the middle value, the mean of the middle two, or 0 if there are none.
func Median[T ~int64 | ~float64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Millis returns d in milliseconds, with their fraction.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Micros returns d in microseconds, with their fraction.
func Micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// PeakRSS returns the most memory that this process has had resident, or 0 on a
// system without /proc. Getrusage would not do: it starts from the parent's peak.
func PeakRSS() int64 {
	self, err := procfs.Self()
	if err != nil {
		return 0
	}
	status, _ := self.NewStatus()
	return int64(status.VmHWM)
}
