// Package cairn is keyed state for stream processors: state larger than memory,
// checkpointed in milliseconds, and restored exactly, at any parallelism.
//
// [Open] restores a [Store] from the latest checkpoint at a location. Declare
// typed state on it with package state, and keep your position in the input
// there too, so that both are in the same cut. [Store.Checkpoint] cuts and
// returns; the upload runs in the background. [Store.Savepoint] writes a copy
// that is yours to keep, and that [Options.Start] can begin from.
//
// A [Job] checkpoints many stores together, in one process or several, and
// rescales them. The engine that embeds it carries records and barriers;
// docs/embedding.md lists its duties. A standalone store is a job of one task.
//
// # Hazards
//
//   - One goroutine owns a store and its states. Only the methods that say so may be called from others.
//   - Close never checkpoints. What was written after the last completed checkpoint is gone at the next Open.
//   - Opening a location takes it over. The former owner gets [ErrFenced], which means that the outcome
//     of its last checkpoint is unknown.
//   - Periodic checkpoints are cut only inside [Store.RunDue]. Call it, between records, when [Store.Due] fires.
//   - After [ErrBroken], or any error from [Store.Err], close the store and open it again.
package cairn
