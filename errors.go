package cairn

import (
	"errors"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/sys/guard"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Test for these with [errors.Is]. docs/operations.md says what to do about the serious ones.
var (
	// ErrFenced means that somebody else has opened the location. The outcome of the last checkpoint is unknown.
	ErrFenced = checkpoint.ErrFenced
	// ErrBroken means that the store has met a local fault, such as a full disk, and must be reopened.
	ErrBroken = statebackend.ErrBroken
	// ErrBackPressure means that a write waited past Options.WriteTimeout, which also breaks the store.
	ErrBackPressure = changelog.ErrBackPressure
	// ErrClosed means that the store or its job has been closed.
	ErrClosed = statebackend.ErrClosed
	// ErrConcurrentUse means that two goroutines used one store at once. The call changed nothing.
	ErrConcurrentUse = guard.ErrConcurrentUse
	// ErrReadOnly means that a state of a follower's [View] was asked to change.
	ErrReadOnly = errors.New("a follower's state is read-only")
	// ErrTooLarge means that a key is over 64 KiB, a value over 64 MiB, or a task's operator state over 240 MiB.
	ErrTooLarge = statebackend.ErrTooLarge
	// ErrWrongTask means that a key was given to a task that does not own its key group.
	ErrWrongTask = statebackend.ErrWrongTask

	// ErrTooManyFailures means that CheckpointPolicy.FailureLimit checkpoints in a row have failed.
	ErrTooManyFailures = checkpoint.ErrTooManyFailures
	// ErrMaterializationGaveUp means that MaterializePolicy.FailureLimit materializations in a row have failed.
	ErrMaterializationGaveUp = materializer.ErrGaveUp
	// ErrMaterializationSkipped means that an earlier base or a savepoint is still open. The run starts when that ends.
	ErrMaterializationSkipped = materializer.ErrSkipped
	// ErrBusy means that a savepoint, or too many checkpoints, are in flight already.
	ErrBusy = checkpoint.ErrBusy
	// ErrStopped means that the job is stopping, or has stopped, with a savepoint or at the end of its input.
	// No checkpoint would hold a write after that, so writes get it too.
	ErrStopped = checkpoint.ErrStopped
	// ErrStaleAttempt means that the task has been replaced, or its coordinator has. Close it and open it again.
	ErrStaleAttempt = checkpoint.ErrStaleAttempt

	// ErrIncompatible means that the stored state does not fit the job's operators, key groups or delegate, or a declaration.
	ErrIncompatible = ref.ErrIncompatible
	// ErrNoState means that there is no checkpoint or savepoint where one was asked for.
	ErrNoState = checkpoint.ErrNoState
	// ErrExpired means that a checkpoint is not, or no longer, retained.
	ErrExpired = checkpoint.ErrExpired
	// ErrNewerFormat means that a later release of Cairn wrote the data.
	ErrNewerFormat = ref.ErrNewerFormat
)

// Test for these with [errors.As].
type (
	// DamageError names an object or local table that is missing or altered.
	DamageError = ref.DamageError
	// Failure says why one checkpoint or savepoint did not complete.
	Failure = checkpoint.Failure
	// OverdueError says which ID has been holding materialization back, since when and why.
	OverdueError = materializer.OverdueError
)

var errNotStandalone = errors.New("this store is one task of a job; ask the Job for checkpoints and savepoints")
