package kafka

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/kafka/internal/publish"
)

// ErrPartitionCount is wrapped by the error for topics whose numbers of partitions
// differ from each other, or from that of the stored state. Keys would be looked
// for in the wrong stores.
var ErrPartitionCount = errors.New("the number of partitions does not fit")

func checkCount(stored, present int32) error {
	if stored != present {
		return fmt.Errorf("%w: the state was made with %d, and the topics have %d", ErrPartitionCount, stored, present)
	}
	return nil
}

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

// RecordError names a record that the handler, or Options.EventTime, failed or panicked on.
type RecordError struct {
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

// Error gives the record's place, and the cause.
func (e *RecordError) Error() string {
	return fmt.Sprintf("topic %q, offset %d: %v", e.Topic, e.Offset, e.Err)
}

// Unwrap returns the cause.
func (e *RecordError) Unwrap() error { return e.Err }

// ResultError names an emitted record that cannot be delivered. For one
// that is too large for its topic, Err wraps kerr.MessageTooLarge.
type ResultError struct {
	Result *kgo.Record
	// Topic and Offset are those of the record whose handler emitted it. Topic is empty if none did.
	Topic  string
	Offset int64
	Err    error
}

func newResultError(result *kgo.Record, cause publish.Cause, err error) *ResultError {
	return &ResultError{Result: result, Topic: cause.Topic, Offset: cause.Offset, Err: err}
}

// Error gives the result's key and topic, the record that caused it, and why it is refused.
func (e *ResultError) Error() string {
	cause := ""
	if e.Topic != "" {
		cause = fmt.Sprintf(", caused by offset %d of topic %q", e.Offset, e.Topic)
	}
	return fmt.Sprintf("emit the result with key %.100q to topic %q%s: %v", e.Result.Key, e.Result.Topic, cause, e.Err)
}

// Unwrap returns why the result is refused.
func (e *ResultError) Unwrap() error { return e.Err }

// panicError must be called from the deferred function that recovered value, while the stack still shows its source.
func panicError(value any) error { return fmt.Errorf("panic: %v\n\n%s", value, debug.Stack()) }

// guard runs the user's code, and gives its panic as an error.
func guard(function func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
	}()
	return function()
}

var (
	// errLeft ends a session that has given its partition up.
	errLeft = errors.New("the partition has been handed over")
	// errPassedOver ends a session to undo the half of a record, which the next one skips.
	errPassedOver = errors.New("a record is passed over")
	// errInterrupted means that a reader cannot go on. Opening the partition again tells whether anything is lost.
	errInterrupted = errors.New("reading was interrupted")
	errNotMember   = errors.New("the group's coordinator does not list this worker")
	errMidRecord   = errors.New("a cut inside a handler would hold half a record; use Runner.Do")
)
