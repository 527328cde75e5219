package kafka

import (
	"errors"
	"fmt"
)

// ErrPartitionCount is wrapped by the error for topics whose numbers of partitions
// differ from each other, or from that of the stored state. Keys would be looked
// for in the wrong stores.
var ErrPartitionCount = errors.New("the number of partitions does not fit")

// NotAssignedError is the error for a partition that this worker does not have at present.
type NotAssignedError struct {
	Partition int32
}

// Error names the partition.
func (e *NotAssignedError) Error() string {
	return fmt.Sprintf("partition %d is not assigned to this worker", e.Partition)
}

// OffsetLostError says that a topic cannot be read on from where a checkpoint left it.
type OffsetLostError struct {
	Topic     string
	Partition int32
	// Offset is that of the next record which the state needs.
	Offset int64
	// Start and End bound the offsets that can be read on from. If the log was cut back
	// and has grown again, End is where it parts from the one that the state has seen.
	Start, End int64
	// Recreated says that the topic is another one of the same name.
	Recreated bool
}

// Error says what was lost, and how.
func (e *OffsetLostError) Error() string {
	cause := fmt.Sprintf("the log was cut back to offset %d", e.End)
	if e.Recreated {
		cause = "the topic has been deleted and made again"
	} else if e.Offset < e.Start {
		cause = fmt.Sprintf("the records before offset %d have been deleted", e.Start)
	}
	return fmt.Sprintf("the state needs offset %d of topic %q, partition %d, but %s; Options.OnOffsetLost can accept the loss",
		e.Offset, e.Topic, e.Partition, cause)
}

var (
	// errInterrupted means that a reader cannot go on. Opening the partition again tells whether anything is lost.
	errInterrupted = errors.New("reading was interrupted")
	errNotMember   = errors.New("the group's coordinator does not list this worker")
	errMidRecord   = errors.New("a cut inside a handler would hold half a record; use Runner.Do")
)
