// Package state is the typed state of a stream processor's task.
//
// Declare each state once, by name, on an open store. A declaration finds the
// data that the store restored under that name.
//
// Keyed state is divided between tasks by key, and may be larger than memory:
//
//   - [Value] holds one value for each key, [List] a sequence and [Map] an ordered map.
//   - [Reducing] and [Aggregating] fold what is added to a key.
//   - [Timers] call back, in order, as event time or processing time advances.
//
// Declare any of them with [Namespaced] keys to keep windows apart, and all but
// timers with a [TTL] to have entries expire. [Router] tells which task owns a key.
//
// Operator state belongs to a task and not to a key, and lives in memory: [Cell],
// [OperatorList] and [BroadcastMap].
//
// Only the goroutine that owns the store may use its states: a call that meets
// another, even two reads, gives cairn.ErrConcurrentUse. Whatever they return
// belongs to the caller, and they keep nothing that they are given. Times are Unix
// milliseconds.
//
// Iterators yield an error as their last item, so check it on every turn. A loop
// may change any state, the one that it ranges over included; each iterator says
// what it then sees.
package state
