// Package flink reads the canonical savepoints of Apache Flink 1.20 and 2.x.
//
// [Open] reads the metadata and the header of every stream, which is enough to
// list each [Operator] and the [Type] tree of each [State]. [Operator.Entries]
// then streams the data, and [Savepoint.Dump] prints it as JSON Lines. Memory
// follows the largest single value, list element or map entry, never the size
// of a state.
//
// Hazards:
//
//   - Flink 1.20 stores only a hash of each uid. See [Options.UIDs].
//   - What Kryo or a custom serializer wrote is [Opaque]: only its bytes are
//     available. So is an instance of a POJO subclass that the savepoint does
//     not describe, which shows in the value and not in the state's type.
//   - Java strings may hold unpaired surrogates. Text is therefore WTF-8: equal
//     to UTF-8 unless it has one, and distinct whenever the originals are.
//   - Flink checksums only compressed data. Damage to the structure gives a
//     [ref.DamageError]; a changed bit inside a plain value cannot be noticed.
package flink
