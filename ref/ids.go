// Package ref holds the IDs and object references that every other package of
// Cairn shares. It has no logic of its own beyond naming and comparing them.
//
// Each kind of ID is its own type, and none has a value that means "none":
// where an ID may be absent it is a pointer, or comes with a bool.
package ref

import "fmt"

// CheckpointID numbers the cuts of a job, savepoints included, from 1.
type CheckpointID uint64

// MaterializationID numbers the snapshots that one task takes of its delegate.
type MaterializationID uint64

// Epoch numbers the owners of a location. Every open raises it.
type Epoch uint64

// Position is a place in a changelog: the number of segments before it.
type Position uint64

// Lineage names one history of a job. Starting from a savepoint or from an
// older checkpoint begins a new one.
type Lineage string

// TaskID names one parallel instance of an operator.
type TaskID struct {
	Operator string `cbor:"1,keyasint"`
	Index    int    `cbor:"2,keyasint"`
}

// String returns the task as "operator/index".
func (t TaskID) String() string { return fmt.Sprintf("%s/%d", t.Operator, t.Index) }

// Attempt names one run of one task, from its restore to its end. No two runs
// on a location share one.
type Attempt struct {
	Epoch  Epoch  `cbor:"1,keyasint"`
	Number uint64 `cbor:"2,keyasint"`
}

// String returns the attempt as "epoch-number".
func (a Attempt) String() string { return fmt.Sprintf("%d-%d", a.Epoch, a.Number) }

// Range is the key groups from Start up to, but not including, End.
type Range struct {
	Start int `cbor:"1,keyasint"`
	End   int `cbor:"2,keyasint"`
}

// Len returns the number of key groups in r.
func (r Range) Len() int { return max(0, r.End-r.Start) }

// Contains reports whether group lies in r.
func (r Range) Contains(group int) bool { return r.Start <= group && group < r.End }

// Intersect returns the key groups that lie in both ranges; its Len is 0 if there are none.
func (r Range) Intersect(other Range) Range {
	return Range{Start: max(r.Start, other.Start), End: min(r.End, other.End)}
}

// String returns the range as "[start,end)".
func (r Range) String() string { return fmt.Sprintf("[%d,%d)", r.Start, r.End) }
