// Package taskstate has the stored form of what a task checkpoints besides its keyed state.
package taskstate

import "github.com/cairn-state/cairn/ref"

// ListMode says how a list of operator state is handed out at a restore.
type ListMode uint8

const (
	// Split gives each task its own elements back, or deals all of them out if the parallelism changed.
	Split ListMode = iota + 1
	// Union gives every task the elements of all tasks.
	Union
	// Broadcast gives every task the elements of one task; all are meant to hold the same.
	Broadcast
)

// List is one named piece of a task's operator state.
type List struct {
	Name     string   `cbor:"1,keyasint"`
	Mode     ListMode `cbor:"2,keyasint"`
	Elements [][]byte `cbor:"3,keyasint,omitempty"`
	// Inherited counts the first elements of a union list that are as the task's restore
	// handed them out. Other tasks have the same ones, and the next restore takes them once.
	Inherited int `cbor:"4,keyasint,omitempty"`
}

// Unkeyed is all that a task checkpoints besides its keyed state.
// It is shared between goroutines, so treat its contents as read-only.
type Unkeyed struct {
	// Catalog describes the declared states, encoded. It is empty if there are none.
	Catalog []byte `cbor:"1,keyasint,omitempty"`
	// Lists is the operator state, sorted by name.
	Lists []List `cbor:"2,keyasint,omitempty"`
	// Watermark is the highest of any key group, or nil until event time has been advanced.
	Watermark *int64 `cbor:"3,keyasint,omitempty"`
	// Sequence is above the number of every list element so far.
	// A rescaled task gets the highest of its operator.
	Sequence uint64 `cbor:"4,keyasint,omitempty"`
	// Cohorts divide the task's key groups, in order. They are left out if they
	// would say no more than that all groups are at Watermark.
	Cohorts []Cohort `cbor:"5,keyasint,omitempty"`
}

// Cohort is how far time has got in a run of key groups. It goes wherever they
// go, so a task has several after it has taken over from tasks that were not level.
type Cohort struct {
	Groups ref.Range `cbor:"1,keyasint"`
	// Watermark is nil until event time has been advanced.
	Watermark *int64 `cbor:"2,keyasint,omitempty"`
	// Target, if set, is above Watermark: timers were being fired up to it at the cut.
	Target *int64 `cbor:"3,keyasint,omitempty"`
	// States is sorted by name.
	States []CohortState `cbor:"4,keyasint,omitempty"`
}

// CohortState is what a cohort knows of one set of event timers, or of one state with a TTL.
type CohortState struct {
	Name string `cbor:"1,keyasint"`
	// Closed is the time through which the timers count as fired, unless that is below the watermark.
	Closed *int64 `cbor:"2,keyasint,omitempty"`
	// Millis and EventTime are the TTL that the entries have been under.
	Millis    int64 `cbor:"3,keyasint,omitempty"`
	EventTime bool  `cbor:"4,keyasint,omitempty"`
	// Since stands in for the timestamp of a value that has none by the TTL's clock.
	Since *int64 `cbor:"5,keyasint,omitempty"`
	// Pass is nil if nothing is known of the entries' ages.
	Pass *Pass `cbor:"6,keyasint,omitempty"`
}

// Pass is the latest pass of the sweep that removes expired entries.
type Pass struct {
	Started int64 `cbor:"1,keyasint"`
	// Oldest is the earliest last use among the entries that the pass has left.
	Oldest int64 `cbor:"2,keyasint"`
	// Next is the key, or the start of the key, after which it goes on. It is empty once the pass is done.
	Next []byte `cbor:"3,keyasint,omitempty"`
}
