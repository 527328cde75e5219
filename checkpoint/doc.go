// Package checkpoint has the names that pass between an engine and a job: what to
// ask for ([Policy], [Start]), what comes of it ([Pending], [Result], [Failure]), and
// the messages that the engine carries ([Assignment], [Trigger], [Command], [Report]).
// The root package repeats most of them, and has the calls that use them.
//
// [ReadHead] and [ReadSavepoint] say what is stored, without disturbing its owner.
package checkpoint
