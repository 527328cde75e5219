// Package message is what passes between a job's coordinator and its tasks.
// Engines see each of these only inside the type of the same name in package checkpoint.
package message

import (
	"errors"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Assignment starts one attempt of one task.
type Assignment struct {
	Task        ref.TaskID  `cbor:"1,keyasint"`
	Attempt     ref.Attempt `cbor:"2,keyasint"`
	Parallelism int         `cbor:"3,keyasint"`
	KeyGroups   int         `cbor:"4,keyasint"`
	Lineage     ref.Lineage `cbor:"5,keyasint"`
	Unaligned   bool        `cbor:"6,keyasint,omitempty"`
	// Restored is the checkpoint that State comes from, or nil if the job starts empty.
	Restored *ref.CheckpointID   `cbor:"7,keyasint,omitempty"`
	State    manifests.TaskState `cbor:"8,keyasint"`
	// FirstCut is the lowest trigger that is meant for this attempt.
	FirstCut ref.CheckpointID `cbor:"9,keyasint"`
}

// Groups returns the key groups that the task owns.
func (a Assignment) Groups() ref.Range {
	return statebackend.GroupsOf(a.Task.Index, a.KeyGroups, max(1, a.Parallelism))
}

// Validate reports an assignment that no coordinator would have made.
func (a Assignment) Validate() error {
	if err := (&manifests.Shape{KeyGroups: a.KeyGroups}).Add(a.Task.Operator, a.Parallelism); err != nil {
		return err
	}
	if a.Task.Index < 0 || a.Task.Index >= a.Parallelism {
		return errors.New("the task's index is outside its operator's parallelism")
	}
	return a.State.Validate(a.Groups())
}

// Trigger asks for a cut. Source tasks get it from the coordinator, and the
// engine carries it on to the others as a barrier.
type Trigger struct {
	ID    ref.CheckpointID `cbor:"1,keyasint"`
	Epoch ref.Epoch        `cbor:"2,keyasint"`
	// Completed is the latest completed checkpoint, if any, so that no notice is needed.
	Completed *ref.CheckpointID `cbor:"3,keyasint,omitempty"`
	// Timeout limits the task's work on this cut.
	Timeout time.Duration `cbor:"4,keyasint"`
	// Savepoint is nil for an ordinary checkpoint.
	Savepoint *SavepointTarget `cbor:"5,keyasint,omitempty"`
}

// IsCheckpoint reports whether the cut is to become a checkpoint, as all but an intermediate savepoint do.
func (t Trigger) IsCheckpoint() bool { return t.Savepoint == nil || t.Savepoint.Stop }

// IsStop reports whether this is the job's last cut. A source must emit nothing after it.
func (t Trigger) IsStop() bool { return t.Savepoint != nil && t.Savepoint.Stop }

// SavepointTarget is the part of a trigger that asks for a savepoint.
type SavepointTarget struct {
	// ID is random, and begins the names of the savepoint's files.
	ID        string `cbor:"1,keyasint"`
	Location  string `cbor:"2,keyasint"`
	Canonical bool   `cbor:"3,keyasint,omitempty"`
	Stop      bool   `cbor:"4,keyasint,omitempty"`
	// Storage is Location, opened. It is nil once the trigger has been serialized.
	Storage storage.Storage `cbor:"-"`
}

// Command is a message from the coordinator to a task. One of its pointers is set.
type Command struct {
	Epoch   ref.Epoch `cbor:"1,keyasint"`
	Trigger *Trigger  `cbor:"2,keyasint,omitempty"`
	// Completed and Aborted are notices. They only save time, and may be lost.
	Completed *ref.CheckpointID `cbor:"3,keyasint,omitempty"`
	Aborted   *ref.CheckpointID `cbor:"4,keyasint,omitempty"`
	// Halt says that the job has failed, or that the attempt has been replaced.
	Halt *Halt `cbor:"5,keyasint,omitempty"`
}

// Halt tells one attempt to stop working.
type Halt struct {
	Attempt ref.Attempt `cbor:"1,keyasint"`
	Cause   Cause       `cbor:"2,keyasint"`
}

// ReportKind says what a report is.
type ReportKind uint8

const (
	// Acknowledge carries the task's stored share of a cut.
	Acknowledge ReportKind = iota + 1
	// Decline says that the task will not acknowledge a cut.
	Decline
	// Finish carries the task's last state, which stands for the given cut and all after it.
	Finish
	// Close says that the task has closed.
	Close
	// Release carries only holdings, which were taken before the given cut.
	Release
)

// Report is a message from a task to the coordinator.
type Report struct {
	Kind       ReportKind       `cbor:"1,keyasint"`
	Task       ref.TaskID       `cbor:"2,keyasint"`
	Attempt    ref.Attempt      `cbor:"3,keyasint"`
	Checkpoint ref.CheckpointID `cbor:"4,keyasint"`
	// State is the share of a checkpoint, and Saved the share of a savepoint. A stop has both.
	State *manifests.TaskState `cbor:"5,keyasint,omitempty"`
	Saved *manifests.TaskState `cbor:"6,keyasint,omitempty"`
	// Holdings is what the attempt still needed at the cut.
	Holdings *registry.Holdings `cbor:"7,keyasint,omitempty"`
	// Reason, which is a checkpoint.Reason, and Cause explain a decline.
	Reason uint8 `cbor:"8,keyasint,omitempty"`
	Cause  Cause `cbor:"9,keyasint"`
	// Purged says that State follows a purge, and that no checkpoint that does is known to have completed.
	Purged bool `cbor:"10,keyasint,omitempty"`
}

// Validate reports what no task that owns groups would have sent.
func (r Report) Validate(groups ref.Range) error {
	if r.Kind < Acknowledge || r.Kind > Release || r.Kind == Finish && r.State == nil || r.Kind == Release && r.Holdings == nil {
		return errors.New("it is of an unknown kind, or lacks its state")
	}
	for _, state := range []*manifests.TaskState{r.State, r.Saved} {
		if state != nil {
			if err := state.Validate(groups); err != nil {
				return err
			}
		}
	}
	return nil
}

// Future is the end of a cut, for whoever asked for it. Result and Err are set before Done is closed.
type Future[R any] struct {
	ID     ref.CheckpointID
	Done   chan struct{}
	Result R
	Err    error
	Cancel func()
}
