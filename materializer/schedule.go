package materializer

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/ref"
)

// resumeSchedule goes on with the schedule of the restored checkpoint, before the loop starts.
func (m *Materializer) resumeSchedule(now time.Time) {
	since, every := now, m.config.Policy.Every
	// A time ahead of the clock proves nothing.
	if restored := time.UnixMilli(m.config.Schedule.Since); m.config.Schedule.Since != 0 && restored.Before(now) {
		since = now.Add(restored.Sub(now)) // with the monotonic reading
	}
	m.dueAt = since.Add(every - time.Duration(m.config.Stagger*float64(every)))
	m.schedule = ref.Schedule{Since: since.UnixMilli(), Late: now.Sub(since) >= every || m.full(m.config.Backend.Stats())}
}

// full reports whether the log is as long as the policy allows.
func (m *Materializer) full(log changelog.Stats) bool {
	return log.LogBytes >= m.config.Policy.LogBytes || log.LogSegments >= maxLogSegments
}

// Schedule returns what a checkpoint is to record, for Config.Schedule. Take it before the cut.
func (m *Materializer) Schedule() ref.Schedule {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.schedule
}

// CatchUp is for a restore to call. If a run was due all through the attempt that took the
// restored checkpoint, attempts are too short for one in the background, so it waits for this
// one's. A failure is left to the retries and to Health.
func (m *Materializer) CatchUp(ctx context.Context) {
	if m.config.Schedule.Late && m.Schedule().Late {
		_ = m.Materialize(ctx)
	}
}
