package checkpoint

import "github.com/cairn-state/cairn/internal/format/wire"

// The bodies are the same structs without their methods, which the encoder would call again.
type (
	assignmentBody Assignment
	triggerBody    Trigger
	commandBody    Command
	reportBody     Report
)

var (
	assignmentFormat = wire.Format[assignmentBody]{Magic: "CAIRNASG", Version: 2}
	triggerFormat    = wire.Format[triggerBody]{Magic: "CAIRNTRG", Version: 1}
	commandFormat    = wire.Format[commandBody]{Magic: "CAIRNCMD", Version: 1}
	reportFormat     = wire.Format[reportBody]{Magic: "CAIRNREP", Version: 2}
)

// MarshalBinary encodes the message with a version and a checksum.
func (a Assignment) MarshalBinary() ([]byte, error) {
	return assignmentFormat.Encode((*assignmentBody)(&a))
}

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (a *Assignment) UnmarshalBinary(data []byte) error {
	return assignmentFormat.Decode(data, (*assignmentBody)(a))
}

// MarshalBinary encodes the message with a version and a checksum.
func (t Trigger) MarshalBinary() ([]byte, error) { return triggerFormat.Encode((*triggerBody)(&t)) }

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (t *Trigger) UnmarshalBinary(data []byte) error {
	return triggerFormat.Decode(data, (*triggerBody)(t))
}

// MarshalBinary encodes the message with a version and a checksum.
func (c Command) MarshalBinary() ([]byte, error) { return commandFormat.Encode((*commandBody)(&c)) }

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (c *Command) UnmarshalBinary(data []byte) error {
	return commandFormat.Decode(data, (*commandBody)(c))
}

// MarshalBinary encodes the message with a version and a checksum.
func (r Report) MarshalBinary() ([]byte, error) { return reportFormat.Encode((*reportBody)(&r)) }

// UnmarshalBinary replaces the message with what MarshalBinary encoded.
func (r *Report) UnmarshalBinary(data []byte) error {
	return reportFormat.Decode(data, (*reportBody)(r))
}
