// Package sink commits a job's output exactly once.
//
// A [Writer] takes results, such as rows or the names of files that readers cannot
// see yet, and keeps them in its task's state. Once a checkpoint that includes them
// has completed, the [Committer] collects them from all writers and hands them to
// the target, in checkpoint order. After a crash it does so again, so the target
// must recognize a commit that it has already. [Config] describes a target.
//
// On a standalone store, [Attach] sets up both halves. In a job of many tasks:
//
//  1. Call [NewWriter] on every task of one operator, and [NewCommitter] on any one task.
//  2. Carry each [Request] to the current attempt of its writer, and the [Report]
//     back. Never give one to an attempt that has been replaced. In one process, use [Local].
//  3. Keep the stores of finished tasks open until the job ends.
//  4. Pass the last checkpoint, of a stop or of the end of input, to [Committer.Drain].
//
// Package filesink is a ready target. Package timeline helps to write one whose
// writers need a commit's ID before they write. docs/sinks.md has the guarantee and its limits.
package sink
