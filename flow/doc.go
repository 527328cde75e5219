// Package flow runs a job on all the cores of one process: sources, keyed stages and sinks,
// with checkpoints, so that each record counts once through crashes and rescaling.
//
// Describe a [Job] with [Read], [KeyBy], [Process] or [Join], and a sink such as
// [Stream.ToFiles]. Then call [Job.Run], or [Job.Test] in a unit test.
//
// # How it works
//
// A goroutine for each partition of each source reads ahead. One task, the reader, merges the
// partitions in the order of their watermarks, and deals the records out in rounds. In a round
// every task gets one batch from each task before it, works through them in the reader's order,
// and sends one batch to each task after it. From that follows the rest:
//
//   - Each record carries the watermark that came before it. So what a key sees, and which of
//     its records are late, depends on the input, and not on scheduling or parallelism.
//   - A barrier is the end of a round, so inputs are aligned already.
//   - A few rounds are under way at a time. That is the back-pressure.
//
// Functions that need no state, and sinks, run on the task that made the record.
//
// The comments cite the duties of docs/embedding.md, which this package does.
package flow
