// Package savepoint writes and reads savepoints: copies of a job's state at one cut,
// in a destination that shares nothing with the job's checkpoints.
//
// A running job takes one in three steps:
//
//  1. The coordinator calls [Reserve], and sends the ID to the tasks with the trigger.
//  2. Each task calls [Start] at the cut, which copies its share.
//  3. The coordinator calls [Complete], which writes the manifest last.
//
// A share takes an ID from the materializer's ledger and retires it itself, however it
// ends. It waits for no notice, so it cannot leave the guard closed.
//
// Without a job, [Copy] makes a savepoint from stored state, and [Write] from anything.
package savepoint
