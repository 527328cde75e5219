package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
)

type jobView struct {
	checkpoint.Stats
	health error
}

type taskView struct {
	cairn.Stats
	health error
}

type followerView struct {
	cairn.FollowerStats
	health error
}

// Prometheus keeps the label "job" for itself.
var (
	ofJob      = family[jobView]{"name"}
	ofStorage  = family[cairn.StorageStats]{"name", "task"}
	ofTask     = family[taskView]{"name", "task"}
	ofFollower = family[followerView]{"name", "task"}
)

func healthy(health error) float64 {
	if health != nil {
		return 0
	}
	return 1
}

var jobMetrics = []metric[jobView]{
	ofJob.gauge("cairn_job_healthy", "1 if the job's Health is nil.",
		func(v jobView) float64 { return healthy(v.health) }),
	ofJob.counter("cairn_checkpoints_total", "Completed checkpoints.",
		func(v jobView) float64 { return float64(v.Completed) }),
	ofJob.counter("cairn_checkpoint_duration_seconds_total", "Time that completed checkpoints took, from trigger to commit.",
		func(v jobView) float64 { return v.Duration.Seconds() }),
	ofJob.several(prometheus.GaugeValue, "cairn_last_checkpoint_duration_seconds", "Time that the latest checkpoint took.",
		func(v jobView, sample sampleFunc) {
			if v.Completed > 0 {
				sample(v.Last.Duration.Seconds())
			}
		}),
	ofJob.several(prometheus.GaugeValue, "cairn_last_checkpoint_bytes", "Size of all that the latest checkpoint names, new or not.",
		func(v jobView, sample sampleFunc) {
			if v.Last != nil {
				sample(float64(v.Last.Bytes))
			}
		}),
	ofJob.gauge("cairn_last_checkpoint_age_seconds", "Time since the latest checkpoint was triggered or, if there is none, since the job opened.",
		func(v jobView) float64 {
			if v.Last == nil {
				return time.Since(v.Opened).Seconds()
			}
			return time.Since(v.Last.Started).Seconds()
		}),
	ofJob.several(prometheus.CounterValue, "cairn_checkpoint_failures_total", "Checkpoints and savepoints that did not complete.",
		func(v jobView, sample sampleFunc) {
			for _, reason := range checkpoint.Reasons() {
				sample(float64(v.Failed[reason]), reason.String())
			}
		}, "reason"),
	ofJob.gauge("cairn_checkpoint_consecutive_failures", "Failures in a row that count towards the failure limit.",
		func(v jobView) float64 { return float64(v.ConsecutiveFailures) }),
	ofJob.gauge("cairn_checkpoints_in_flight", "Checkpoints and savepoints in progress.",
		func(v jobView) float64 { return float64(v.InFlight) }),
	ofJob.counter("cairn_savepoints_total", "Completed savepoints.",
		func(v jobView) float64 { return float64(v.Savepoints) }),
}

var storageMetrics = []metric[cairn.StorageStats]{
	ofStorage.several(prometheus.CounterValue, "cairn_storage_requests_total", "Calls to storage, without its own retries and parts.",
		func(v cairn.StorageStats, sample sampleFunc) {
			sample(float64(v.Creates), "create")
			sample(float64(v.Reads), "read")
			sample(float64(v.Lists), "list")
			sample(float64(v.Deletes), "delete")
		}, "operation"),
	ofStorage.counter("cairn_storage_failures_total", "Calls to storage that failed.",
		func(v cairn.StorageStats) float64 { return float64(v.Failures) }),
	ofStorage.counter("cairn_storage_written_bytes_total", "Bytes uploaded.",
		func(v cairn.StorageStats) float64 { return float64(v.BytesWritten) }),
	ofStorage.counter("cairn_storage_read_bytes_total", "Bytes downloaded.",
		func(v cairn.StorageStats) float64 { return float64(v.BytesRead) }),
}

var taskMetrics = []metric[taskView]{
	ofTask.gauge("cairn_store_healthy", "1 if the store's Health is nil.",
		func(v taskView) float64 { return healthy(v.health) }),
	ofTask.gauge("cairn_last_cut_pause_seconds", "Time for which the latest cut held up the owner.",
		func(v taskView) float64 { return v.LastPause.Seconds() }),
	ofTask.gauge("cairn_log_bytes", "Size of the log since the base, which a restore replays.",
		func(v taskView) float64 { return float64(v.Changelog.LogBytes) }),
	ofTask.gauge("cairn_log_segments", "Segments in that log.",
		func(v taskView) float64 { return float64(v.Changelog.LogSegments) }),
	ofTask.gauge("cairn_base_bytes", "Size of the current base.",
		func(v taskView) float64 { return float64(v.Materializer.BaseBytes) }),
	ofTask.several(prometheus.GaugeValue, "cairn_base_age_seconds", "Time since the current base was captured. An idle store keeps its base.",
		func(v taskView, sample sampleFunc) {
			if captured := v.Materializer.BaseTime; !captured.IsZero() {
				sample(time.Since(captured).Seconds())
			}
		}),

	ofTask.counter("cairn_materializations_total", "Bases stored and adopted.",
		func(v taskView) float64 { return float64(v.Materializer.Materializations) }),
	ofTask.counter("cairn_materialization_failures_total", "Runs whose base could not be stored.",
		func(v taskView) float64 { return float64(v.Materializer.Failed) }),
	ofTask.counter("cairn_materialization_skips_total", "Runs that the guard skipped because an ID was open.",
		func(v taskView) float64 { return float64(v.Materializer.Skipped) }),
	ofTask.gauge("cairn_materialization_overdue_seconds", "Time for which an overdue run has been held back, or 0 if none is.",
		func(v taskView) float64 {
			if v.Materializer.Overdue == nil {
				return 0
			}
			return time.Since(v.Materializer.Overdue.Due).Seconds()
		}),
	ofTask.counter("cairn_materialization_uploaded_bytes_total", "Bytes uploaded for bases.",
		func(v taskView) float64 { return float64(v.Materializer.UploadedBytes) }),

	ofTask.counter("cairn_cache_hits_total", "Reads that the write-back table answered.",
		func(v taskView) float64 { return float64(v.Changelog.CacheHits) }),
	ofTask.counter("cairn_cache_misses_total", "Reads that went to the delegate.",
		func(v taskView) float64 { return float64(v.Changelog.CacheMisses) }),
	ofTask.counter("cairn_writes_total", "Puts and deletes of keyed state.",
		func(v taskView) float64 { return float64(v.Changelog.Writes) }),
	ofTask.counter("cairn_write_stalls_total", "Writes that waited for background work.",
		func(v taskView) float64 { return float64(v.Changelog.Stalls) }),
	ofTask.counter("cairn_write_stall_seconds_total", "Time that writes waited for background work.",
		func(v taskView) float64 { return v.Changelog.StallTime.Seconds() }),
	ofTask.gauge("cairn_memory_bytes", "Memory that the write-back table and the segments take from the budget.",
		func(v taskView) float64 { return float64(v.Changelog.MemoryBytes) }),
	ofTask.gauge("cairn_disk_bytes", "Size of the delegate's local files.",
		func(v taskView) float64 { return float64(v.DiskBytes) }),
	ofTask.counter("cairn_expired_entries_total", "Entries that TTL has removed.",
		func(v taskView) float64 { return float64(v.Expired) }),
	ofTask.counter("cairn_timers_fired_total", "Timers that have fired.",
		func(v taskView) float64 { return float64(v.TimersFired) }),
	ofTask.counter("cairn_late_records_total", "Records that came too late for a window or a join.",
		func(v taskView) float64 { return float64(v.Late) }),
	ofTask.gauge("cairn_restore_seconds", "Time that the store took to open.",
		func(v taskView) float64 { return v.RestoreTime.Seconds() }),
	ofTask.gauge("cairn_restore_reused_bytes", "Size of the tables that the restore found on the local disk.",
		func(v taskView) float64 { return float64(v.ReusedBytes) }),
}

var followerMetrics = []metric[followerView]{
	ofFollower.gauge("cairn_follower_healthy", "1 if the follower's Health is nil.",
		func(v followerView) float64 { return healthy(v.health) }),
	ofFollower.gauge("cairn_follower_lag_seconds", "Time since the follower's checkpoint was last known to be the latest.",
		func(v followerView) float64 { return v.Lag.Seconds() }),
	ofFollower.gauge("cairn_follower_checkpoints_behind", "Checkpoints that the follower has heard of and not yet copied.",
		func(v followerView) float64 { return float64(v.Behind) }),
	ofFollower.gauge("cairn_follower_disk_bytes", "Size of the follower's delegate's local files.",
		func(v followerView) float64 { return float64(v.DiskBytes) }),
	ofFollower.counter("cairn_follower_read_bytes_total", "Bytes that the follower has read from storage.",
		func(v followerView) float64 { return float64(v.Storage.BytesRead) }),
}
