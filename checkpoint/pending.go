package checkpoint

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
)

// Result describes a checkpoint or savepoint that has ended.
type Result struct {
	ID ref.CheckpointID
	// Started is when it was triggered, and Duration the time from then to its end.
	Started  time.Time
	Duration time.Duration
	// Bytes is the size of all the objects that it names, new or not.
	Bytes int64
	// Savepoint is the savepoint's location; it is empty for a checkpoint.
	Savepoint string
	// Stopped marks a savepoint that also completed the job's last checkpoint.
	Stopped bool
	// Unchanged marks a periodic cut that stored nothing, since the latest checkpoint
	// has the same state. ID is that checkpoint's. Hooks do not hear of it.
	Unchanged bool
}

// Pending is a checkpoint or savepoint on its way. Any goroutine may call it.
type Pending struct {
	box[*message.Future[Result]] //nolint:unused // reached through package sealed
}

// ID returns the ID of the cut.
func (p *Pending) ID() ref.CheckpointID { return sealed.Open(p).ID }

// Done is closed once Wait would not block.
func (p *Pending) Done() <-chan struct{} { return sealed.Open(p).Done }

// Wait returns once the cut is durable, or with a *Failure. If a later checkpoint
// completes first, and so covers this one, the result is that one's. If ctx ends
// first, the cut goes on.
func (p *Pending) Wait(ctx context.Context) (Result, error) {
	select {
	case <-p.Done():
	case <-ctx.Done():
	}
	select {
	case <-p.Done():
		return sealed.Open(p).Result, sealed.Open(p).Err
	default:
		return Result{}, ctx.Err()
	}
}

// Cancel gives up the cut, unless its manifest is already being written. Wait tells which.
func (p *Pending) Cancel() { sealed.Open(p).Cancel() }
