package cairn

import (
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
)

// These types are defined, and documented in full, in the packages that do the
// work. They are repeated here so that most programs need not import those.
type (
	// CheckpointID numbers the checkpoints and savepoints of a job.
	CheckpointID = ref.CheckpointID
	// TaskID names one parallel instance of an operator.
	TaskID = ref.TaskID
	// Operator is one step of a job: a name, a parallelism, and whether it is a source.
	Operator = checkpoint.Operator
	// Start chooses what to begin from: a Savepoint, an older Checkpoint, or Empty state.
	Start = checkpoint.Start
	// CheckpointPolicy says when to checkpoint (Every, MinPause), how many to Retain,
	// and when to give up (Timeout, FailureLimit).
	CheckpointPolicy = checkpoint.Policy
	// MaterializePolicy says when to upload a new base (Every, LogBytes), so that the log can be truncated.
	MaterializePolicy = materializer.Policy
	// SavepointOptions says whether a savepoint is Canonical, and whether the job is to Stop with it.
	SavepointOptions = savepoint.Options
	// Pending is a checkpoint or savepoint on its way to storage.
	Pending = checkpoint.Pending
	// Result describes a checkpoint or savepoint that has ended.
	Result = checkpoint.Result

	// Assignment starts a task in another process.
	Assignment = checkpoint.Assignment
	// Trigger asks for a cut. The engine carries it from task to task as a barrier.
	Trigger = checkpoint.Trigger
	// Command is a message from a job to a task in another process.
	Command = checkpoint.Command
	// Report is a message from a task in another process to its job.
	Report = checkpoint.Report
)
