package checkpoint

import (
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/ref"
)

var (
	// ErrFenced means that somebody else has opened the location. The outcome of
	// whatever was in progress is unknown, and nothing may be cleaned up.
	ErrFenced = sentinel.ErrFenced
	// ErrTooManyFailures is wrapped, with the last cause, once checkpoints have
	// failed for as long as Policy.FailureLimit allows.
	ErrTooManyFailures = errors.New("too many checkpoints in a row have failed")
	// ErrStopped is wrapped by the error for a cut during or after a stop with a savepoint.
	ErrStopped = errors.New("the job is stopping or has stopped")
	// ErrBusy is wrapped by the error for a second savepoint at once, or too many checkpoints.
	ErrBusy = errors.New("too many cuts are in flight")
	// ErrStaleAttempt is wrapped by the error for a message from a task that has been replaced.
	// That task must close, and restore under a new assignment.
	ErrStaleAttempt = sentinel.ErrStaleAttempt
	// ErrNoState is wrapped by the error for reading a location that Cairn has not written.
	ErrNoState = sentinel.ErrNoState
	// ErrExpired is wrapped by the error for a checkpoint that is not, or no longer, retained.
	ErrExpired = sentinel.ErrExpired
)

// Failure is why one checkpoint or savepoint did not complete.
type Failure struct {
	ID     ref.CheckpointID
	Reason Reason
	// Task is the task that caused it, if one did.
	Task *ref.TaskID
	// Err is the cause, if there is more to say than Reason.
	Err error
}

// Error gives the checkpoint, the reason, the task and the cause.
func (f *Failure) Error() string {
	text := fmt.Sprintf("checkpoint %d failed (%s)", f.ID, f.Reason)
	if f.Task != nil {
		text += " at task " + f.Task.String()
	}
	if f.Err != nil {
		text += ": " + f.Err.Error()
	}
	return text
}

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }
