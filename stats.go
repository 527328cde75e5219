package cairn

import (
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/materializer"
)

// Stats is a store's figures since it opened.
type Stats struct {
	// JobStats is that of the store's job. If the job is in another process, only
	// Storage is set, and counts this store's requests.
	JobStats
	Changelog    changelog.Stats
	Materializer materializer.Stats

	// DiskBytes is the size of the delegate's local files.
	DiskBytes int64
	// Expired counts the entries that TTL has removed, and TimersFired the timers that have fired.
	Expired, TimersFired uint64
	// Late counts the records that came too late for a window or a join.
	Late uint64
	// LastPause is how long the latest cut held up the owner.
	LastPause time.Duration
	// RestoreTime is how long the task took to open, and ReusedBytes the size of
	// the tables that it found on the local disk and did not download.
	RestoreTime time.Duration
	ReusedBytes int64
}

// JobStats is a job's figures since it opened.
type JobStats struct {
	Checkpoints checkpoint.Stats
	// Storage covers the job and its tasks in this process.
	Storage StorageStats
}

// StorageStats counts calls to storage. A store's own retries and parts are not counted.
type StorageStats struct {
	Creates, Reads, Lists, Deletes uint64
	// Failures counts the calls of any kind that failed.
	Failures                uint64
	BytesWritten, BytesRead int64
}

// Stats returns the store's figures.
func (s *Store) Stats() Stats {
	typed := s.states.Stats()
	stats := Stats{
		JobStats:     JobStats{Storage: s.env.storageStats()},
		Changelog:    s.keyed.Backend.Stats(),
		Materializer: s.materializer.Stats(),
		DiskBytes:    s.keyed.Delegate.Stats().DiskBytes,
		Expired:      typed.Expired,
		TimersFired:  typed.TimersFired,
		Late:         typed.Late,
		LastPause:    s.lastPause.Load(),
		RestoreTime:  s.restoreTime,
		ReusedBytes:  s.keyed.ReusedBytes,
	}
	if s.job != nil {
		stats.JobStats = s.job.Stats()
	}
	return stats
}

func (e *environment) storageStats() StorageStats {
	r := &e.requests
	return StorageStats{
		Creates: r.Creates.Load(), Reads: r.Reads.Load(), Lists: r.Lists.Load(), Deletes: r.Deletes.Load(),
		Failures: r.Failures.Load(), BytesWritten: r.BytesWritten.Load(), BytesRead: r.BytesRead.Load(),
	}
}
