// Package segment builds, reads and merges the pieces of a changelog.
//
// A segment is an index followed by one block for each key group that changed,
// in ascending order of group. Fixed-size numbers are big-endian.
//
//	segment  header | extent... | XXH3-64 of all before it (8) | block...
//	header   "CAIRNSEG" | version (2) | number of extents (4) | XXH3-64 of these, low half (4)
//	extent   key group (2) | size of its block (4) | XXH3-64 of its block (8)
//	block    record...
//	record   flags (1) | [state ID (4)] | [key size (uvarint)] | [value size (uvarint)] | key | value
//
// A record's key is the byte key without its group and state ID. Flag 1 marks a
// delete, which has neither a value nor a value size. Flags 2, 4 and 8 say that
// the state ID, the key size and the value size are present; one that is absent
// is the same as in the record before, or zero at the start of a block. Flag 16
// marks a put of a key that did not exist, so that a merge may cancel it against a
// later delete.
//
// A block holds at most one record for a key, in no particular order. A segment
// does not know its position in a log.
package segment
