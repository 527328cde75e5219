package checkpoint

import (
	"time"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Operator is one step of a job.
type Operator struct {
	// Name finds the operator's state at a restore, so it must not change.
	Name string
	// Parallelism is the number of tasks, from 1 up to the number of key groups.
	Parallelism int
	// Source marks an operator whose tasks get triggers from the coordinator.
	// The other tasks get them from the engine, as barriers.
	Source bool
}

// Policy says when to checkpoint, and when to give up. The zero value gives the defaults.
type Policy struct {
	// Every is the time between periodic checkpoints. By default there are none.
	// While nothing changes, few of them are stored; see Result.Unchanged.
	Every time.Duration
	// MinPause is the least time from the end of one checkpoint to the start of a
	// periodic one. Setting it means one at a time. The default is none.
	MinPause time.Duration
	// MaxInFlight holds periodic checkpoints back while this many are in progress.
	// The default is 1. Manual ones go ahead, up to 64.
	MaxInFlight int
	// Timeout limits a checkpoint, from its trigger to its last acknowledgement,
	// and then its commit. The default is 10 minutes.
	Timeout time.Duration
	// Retain is the number of completed checkpoints to keep. The default is 1.
	Retain int
	// FailureLimit is the number of counted failures in a row at which the job
	// fails. Each one before that is logged and shows in Health. By default the job
	// rides out an outage: it fails after 5 in a row that span more than 5 minutes.
	FailureLimit int
}

// Start chooses what a job begins from. The zero value resumes from the latest checkpoint.
//
// Any other start begins a new lineage, and is carried out once: the location
// remembers it, and opening it again with the same Start resumes. To go back to
// the same source a second time, change Label.
type Start struct {
	// Savepoint is copied into the location before any task starts. It is only
	// read, and once the job has opened it may be moved or deleted. If another
	// savepoint takes its place, the job refuses to open until Label changes.
	Savepoint storage.Storage
	// Checkpoint is a retained checkpoint to go back to.
	Checkpoint *ref.CheckpointID
	// Empty starts without state.
	Empty bool

	// Label tells apart two starts from one source.
	Label string
	// OnlyIfNew ignores the start if the location already has a checkpoint.
	OnlyIfNew bool
	// DiscardDamaged lets the start go ahead in a location whose newest head record is
	// damaged or lost. With Checkpoint, only the latest checkpoint is given up. With
	// Savepoint or Empty, everything that was stored there is deleted.
	DiscardDamaged bool
}
