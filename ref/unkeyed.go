package ref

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
}

// Unkeyed is all that a task checkpoints besides its keyed state.
// It is shared between goroutines, so treat its contents as read-only.
type Unkeyed struct {
	// Catalog describes the declared states, encoded. It is empty if there are none.
	Catalog []byte `cbor:"1,keyasint,omitempty"`
	// Lists is the operator state, sorted by name.
	Lists []List `cbor:"2,keyasint,omitempty"`
	// Watermark is nil until event time has been advanced.
	// A rescaled task gets the highest of those whose key groups it takes over.
	Watermark *int64 `cbor:"3,keyasint,omitempty"`
	// Sequence is above the number of every list element so far.
	// A rescaled task gets the highest of its operator.
	Sequence uint64 `cbor:"4,keyasint,omitempty"`
}
