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
//
// # Stored records
//
// These have the frame of docs/formats.md, which also explains the numbered keys.
//
//   - CAIRNKFK, named "partitions" in a location or savepoint: 1 their number. The first release's savepoints lack it.
//   - CAIRNOFF, version 2, in the cell cairn.kafka: 1 partitions, 2 an input for each topic name,
//     3 (new in version 2) the keys in cairn.kafka.overflow (1 first, 2 one past the last).
//   - An input: 1 next offset, 2 the previous record's leader epoch or -1, 3 topic ID, 4 greatest event time,
//     5 whether there is one, 6 (new in version 2) senders: [1 watermark, 2 idle].
//   - CAIRNKOU: 1 the marker's place (1 consumer group, 2 topic, 3 partition), 2 [topic], 3 number of results.
//   - CAIRNKMK, an offset's metadata in unpadded base64: 1 up to 16 streams:
//     [1 name, 2 first instant known, 3 first unpublished], each instant as [epoch, number].
//   - CAIRNKWM, under the record key cairn.watermark: 1 the sender's partition, 2 their number, 3 watermark, 4 idle.
//
// Emitted records wait in parcels, in the sink cairn.kafka or in cairn.kafka.overflow. A parcel is a
// CAIRNKOU record, then a Snappy block that has for each result: topic index, partition, timestamp, key, value,
// header count, their keys and values, and its cause's topic index and offset. Numbers are zigzag varints. A timestamp
// or offset is its difference from that of the result before. The record and all fields of bytes follow their length, -1 for null.
package kafka
