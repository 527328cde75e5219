// Package window groups and joins keyed records by event time.
//
// [Aggregate], [Reduce] and [Collect] group records into windows of a [Shape].
// [NewIntervalJoin] joins two streams, and [NewTableJoin] a stream with a table.
// Each is declared by name after every Open, keeps all that it knows in the store,
// and starts no goroutine. So it is checkpointed, restored and rescaled like any
// state, and works the same in package flow, in a Kafka handler and in your own loop.
//
// The store's owner adds records, and calls Advance as the watermark moves.
// Results come to a callback from within those calls. One that comes from adding a record may
// feed other windows, but is refused by its own. Times are Unix milliseconds,
// and a watermark says that no record of its time or before is expected. A key's state is gone as soon
// as no record that is still allowed can need any of it. While a key is in use, its old parts go a few at a time.
//
// A record that comes too late goes to a callback of its own, and is counted in
// the store's Stats. If a callback fails, the call fails, and the store refuses
// to checkpoint the work that was half done.
package window
