// Package checkpoint makes the cuts of a job's tasks into consistent, durable
// checkpoints, and plans their restore.
//
// A [Manifest] names everything in one checkpoint. It is committed by creating
// the next [Head] record, only if absent, which is also how a new owner fences
// the old one. A [Coordinator] owns a location: it gives each task an
// [Assignment], sends it a [Command] for each cut, and collects its [Report].
//
// Most programs use this package through the root package, which runs the task's side.
package checkpoint
