// Package kafka runs a function of a record and its partition's state in a Kafka
// consumer group. Kafka deals out the partitions, and Cairn moves their state.
//
// Partition N of all the topics shares one store, which lives under "partition-N"
// of the location. Its checkpoints hold the offsets and the emitted records too, so
// every record changes the state exactly once, and each result of [Partition.Emit] is
// published exactly once, whichever workers crash or join. The topics' records come
// in order of time. A [Tester] runs a handler without a broker.
//
// # Hazards
//
//   - Every worker of a group needs the same location and the same first topic,
//     and no other group may use that location.
//   - Each partition has a goroutine of its own, which alone may use its state.
//     Others go through [Runner.Do].
//   - Readers of the output must read only committed records, as a runner does.
//   - The offsets committed to the group are for monitoring. Changing them moves nothing.
//   - The number of partitions cannot change once state is stored.
package kafka
