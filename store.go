package cairn

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/internal/sys/guard"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
)

// handle lets package state declare states on a Store.
type handle = rawstate.Embedded

// keeper lets package sink record that its output has been drained.
type keeper = receipts.Keeper

// Store is the state of one task. Declare typed states on it with package state.
//
// One goroutine, the owner, uses the store and its states. Any goroutine may call
// Stats, Health, Err, Info, Due, Receive, Materialize and Close.
type Store struct {
	handle
	keeper
	env  *environment
	info Info
	// job is nil if the coordinator is in another process. A standalone store owns it.
	job        *Job
	standalone bool
	// send carries a report to the coordinator. Any goroutine calls it, with no lock held.
	send func(message.Report)

	states       *rawstate.Store
	keyed        *restore.Keyed
	materializer *materializer.Materializer
	holder       *registry.Holder
	spills       spills
	// dir is nil if the delegate uses no disk.
	dir *restore.Dir

	// life ends, with the reason as its cause, when the store is halted or closed.
	life context.Context
	end  context.CancelCauseFunc
	// due is raised when RunDue has something to do.
	due         mailbox.Signal
	restoreTime time.Duration
	lastPause   atomic.Duration
	wayClaim    wayClaim

	// cutting is held while a cut is taken, hooks included. It guards saving.
	cutting guard.Guard
	saving  *savepoint.Savepoint
	closing closing

	mu      sync.Mutex
	nextCut CheckpointID
	// stopCut is the latest cut for a stop. If that completes, it is the last.
	stopCut  *CheckpointID
	triggers []Trigger
	// inFlight has the cuts that have not been reported yet.
	inFlight map[CheckpointID]*cut
	hooks    []Hooks
	// completed is the latest checkpoint known to have completed.
	completed *CheckpointID
	// purged is the first cut after the latest purge.
	purged *CheckpointID
	// final is the report of a finished task.
	final *message.Report
}

// Info says which task a store is, and what it was restored from.
type Info struct {
	Task        TaskID
	Parallelism int
	// KeyGroups is the job's number of key groups, and Groups those that this task owns.
	KeyGroups int
	Groups    ref.Range
	// Attempt is unique to this run of the task, at its location.
	Attempt ref.Attempt
	// Lineage changes when the job starts from a savepoint or an older checkpoint.
	Lineage ref.Lineage
	// Restored is the checkpoint that the state came from, or nil if it started empty.
	Restored *CheckpointID
	// Finished says that the task had reached the end of its input at that checkpoint.
	Finished bool
	// Unaligned is the job's declaration of that name.
	Unaligned bool
}

// Info says which task the store is, and what it was restored from.
func (s *Store) Info() Info { return s.info }

// Materialize uploads a base that holds everything up to the last cut, and waits
// for it. This happens by itself, as Options.Materialize says, so few programs
// need it; if a run is under way, it waits for that one instead. Until a
// checkpoint has completed on the previous base, or while a savepoint is being
// written, it gives ErrMaterializationSkipped.
func (s *Store) Materialize(ctx context.Context) error {
	if err := s.Err(); err != nil {
		return err
	}
	return s.materializer.Materialize(ctx)
}

// Err returns why the store can take no more checkpoints, or nil if it can.
func (s *Store) Err() error {
	return cmp.Or(context.Cause(s.life), s.keyed.Backend.Err(), s.states.Broken(), s.materializer.Err())
}

// Health returns nil if all is well. Otherwise it returns Err, or else what is
// going wrong in the background: a *Failure, an *OverdueError, or failing uploads or deletes.
func (s *Store) Health() error {
	if err := s.Err(); err != nil {
		return err
	}
	troubles := []error{s.materializer.Health(), s.keyed.Backend.Stats().UploadErr}
	for _, h := range s.attached() {
		if h.Health != nil {
			troubles = append(troubles, h.Health())
		}
	}
	if s.standalone {
		troubles = append(troubles, s.job.Health())
	} else {
		troubles = append(troubles, s.env.requests.Silence())
	}
	return errors.Join(troubles...)
}
