package message

import "github.com/cairn-state/cairn/internal/format/wire"

// The formats in which messages travel between processes.
var (
	AssignmentFormat = wire.Format[Assignment]{Magic: "CAIRNASG", Version: 2}
	TriggerFormat    = wire.Format[Trigger]{Magic: "CAIRNTRG", Version: 1}
	CommandFormat    = wire.Format[Command]{Magic: "CAIRNCMD", Version: 1}
	ReportFormat     = wire.Format[Report]{Magic: "CAIRNREP", Version: 2}
)
