package checkpoint

import (
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
)

type box[T any] = sealed.Box[T]

// Assignment starts one attempt of one task. An engine only carries it.
type Assignment struct{ box[message.Assignment] }

// Task returns the task that is to be started.
func (a Assignment) Task() ref.TaskID { return sealed.Open(a).Task }

// MarshalBinary encodes the message with a version and a checksum.
func (a Assignment) MarshalBinary() ([]byte, error) {
	return message.AssignmentFormat.Encode(new(sealed.Open(a)))
}

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (a *Assignment) UnmarshalBinary(data []byte) error {
	return decode(&a.box, message.AssignmentFormat, data)
}

// Trigger asks for a cut. Source tasks get it from the job, and the engine carries it on to the others as a barrier.
type Trigger struct {
	ID ref.CheckpointID
	// Epoch is that of the job's owner. The next owner may use the ID of a cut that never completed again.
	Epoch ref.Epoch
	box[message.Trigger]
}

// IsCheckpoint reports whether the cut is to become a checkpoint, as all but an intermediate savepoint do.
func (t Trigger) IsCheckpoint() bool { return sealed.Open(t).IsCheckpoint() }

// IsStop reports whether this is the job's last cut. A source must emit nothing after it.
func (t Trigger) IsStop() bool { return sealed.Open(t).IsStop() }

// MarshalBinary encodes the message with a version and a checksum.
func (t Trigger) MarshalBinary() ([]byte, error) {
	body := sealed.Open(t)
	body.ID, body.Epoch = t.ID, t.Epoch
	return message.TriggerFormat.Encode(&body)
}

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (t *Trigger) UnmarshalBinary(data []byte) error {
	err := decode(&t.box, message.TriggerFormat, data)
	t.ID, t.Epoch = sealed.Open(t).ID, sealed.Open(t).Epoch
	return err
}

// Command is a message from a job to a task. An engine only carries it.
type Command struct{ box[message.Command] }

// MarshalBinary encodes the message with a version and a checksum.
func (c Command) MarshalBinary() ([]byte, error) {
	return message.CommandFormat.Encode(new(sealed.Open(c)))
}

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (c *Command) UnmarshalBinary(data []byte) error {
	return decode(&c.box, message.CommandFormat, data)
}

// Report is a message from a task to its job. An engine only carries it.
type Report struct{ box[message.Report] }

// MarshalBinary encodes the message with a version and a checksum.
func (r Report) MarshalBinary() ([]byte, error) {
	return message.ReportFormat.Encode(new(sealed.Open(r)))
}

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (r *Report) UnmarshalBinary(data []byte) error {
	return decode(&r.box, message.ReportFormat, data)
}

func decode[T any](into *box[T], format wire.Format[T], data []byte) error {
	var body T
	if err := format.Decode(data, &body); err != nil {
		return err
	}
	*into = sealed.In[box[T]](body)
	return nil
}
