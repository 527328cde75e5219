package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/replica"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// tolerableLag is the lag from which a follower's Health reports it.
const tolerableLag = 30 * time.Second

// Follower keeps a local copy of a store at its latest completed checkpoint, to answer
// queries and to take over quickly. It writes nothing to the location, and the owner
// does not know of it. Any goroutine may call it.
type Follower struct {
	// options are as they were given, for the store that the follower may become.
	options Options
	env     *environment
	task    TaskID
	replica *replica.Replica
	// promoting keeps a second promotion from fencing the first, and then finding the copy gone.
	promoting sync.Mutex
}

// Follow returns a follower of the standalone store at a location, once it has copied the latest
// checkpoint, if there is one. It then keeps up in the background, and retries whatever fails.
// It takes the options of [Open], and counts as one store in their Resources.
func Follow(ctx context.Context, options Options) (*Follower, error) {
	return FollowTask(ctx, options, TaskID{Operator: standaloneOperator}, 1)
}

// FollowTask is [Follow] for one task of a job. It copies what the task would restore
// if its operator had the given parallelism, whichever the job is running with.
func FollowTask(ctx context.Context, options Options, task TaskID, parallelism int) (*Follower, error) {
	env, err := newEnvironment(options)
	if err != nil {
		return nil, err
	}
	if err := (&manifests.Shape{KeyGroups: cmp.Or(env.KeyGroups, statebackend.MaxKeyGroups)}).Add(task.Operator, parallelism); err != nil {
		return nil, err
	}
	if task.Index < 0 || task.Index >= parallelism {
		return nil, fmt.Errorf("there is no task %s at a parallelism of %d", task, parallelism)
	}
	dir, err := env.openWorkDir(task)
	if err != nil {
		return nil, err
	}
	f := &Follower{options: options, env: env, task: task, replica: replica.Start(replica.Config{
		Storage: env.bound(env.Storage), Task: task, Parallelism: parallelism, KeyGroups: env.KeyGroups,
		Provider: env.Delegate, Dir: dir, Budget: env.Resources.budget, Logger: env.Logger.With("follower", task.String()),
	})}
	if err := f.CatchUp(ctx); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// CatchUp returns once the follower has the checkpoint that was the latest at the call, or a
// later one, with its base. If that fails it returns why, and the follower goes on trying.
func (f *Follower) CatchUp(ctx context.Context) error {
	if err := cmp.Or(f.replica.Err(), f.replica.CatchUp(ctx)); err != nil {
		return fmt.Errorf("follow %s: %w", f.env.Storage.Location(), err)
	}
	return nil
}

// View is a follower's state at one completed checkpoint. Declare typed states on it as the
// owner does. One that the checkpoint lacks is empty, and every write gives ErrReadOnly. Entries
// expire by the TTL in the checkpoint, whichever is declared, and no read refreshes one.
type View struct {
	handle
	// Checkpoint is the checkpoint that the view shows, and Time when its cut was triggered.
	Checkpoint CheckpointID
	Time       time.Time
	// Lineage changes when the job starts from a savepoint or an older checkpoint.
	Lineage ref.Lineage
	// KeyGroups is the job's number of key groups, and Groups those that the view has.
	KeyGroups int
	Groups    ref.Range
}

// Read calls read with a view of the latest checkpoint that has been copied, and returns its
// error. It waits neither for downloads nor for other reads, and holds up neither. The view and
// its states are for that one call and goroutine. Without a checkpoint, Read gives ErrNoState.
func (f *Follower) Read(read func(*View) error) error {
	if read == nil {
		return errors.New("a follower's Read needs a function")
	}
	return f.replica.Read(func(c replica.Checkpoint, keyed statebackend.Keyed) error {
		states, err := rawstate.New(rawstate.Config{
			Keyed: keyed, KeyGroups: c.KeyGroups, Groups: c.Groups, Now: f.env.Clock, Restored: c.Unkeyed, ReadOnly: ErrReadOnly,
		})
		if err != nil {
			return err
		}
		defer func() {
			states.Guard().Shut(ErrClosed)
			defer states.Guard().Leave()
			states.Close()
		}()
		return read(&View{handle: rawstate.Embed(states), Checkpoint: c.ID, Time: c.Time, Lineage: c.Lineage, KeyGroups: c.KeyGroups, Groups: c.Groups})
	})
}

// Promote returns the store that [Open] would with the follower's options: it takes the location
// over, and has the latest checkpoint. But it downloads only what the follower lacks.
//
// The store takes the follower's copy, and the follower is closed. If storage fails or the options
// are refused, it goes on following instead, although the former owner may have been fenced.
func (f *Follower) Promote(ctx context.Context) (*Store, error) {
	if f.task != (TaskID{Operator: standaloneOperator}) {
		return nil, fmt.Errorf("this follower is of the task %s of a job; use Job.Promote or PromoteTask", f.task)
	}
	if !f.promoting.TryLock() {
		return nil, fmt.Errorf("the follower is being promoted already: %w", ErrBusy)
	}
	defer f.promoting.Unlock()
	if err := f.replica.Err(); err != nil {
		return nil, err
	}
	return openStandalone(ctx, f.options, f)
}

// PromoteTask is [OpenTask] with the follower's options and copy. See [Follower.Promote].
func (f *Follower) PromoteTask(ctx context.Context, assignment Assignment, send func(Report)) (*Store, error) {
	if assignment.Task() != f.task {
		return nil, fmt.Errorf("the assignment is for the task %s, and the follower is of %s", assignment.Task(), f.task)
	}
	return openTask(ctx, f.options, assignment, send, f)
}

// fits reports why the follower cannot become a task of a job. f may be nil.
func (f *Follower) fits(job *environment) error {
	switch {
	case f == nil:
		return errors.New("there is no follower to promote")
	case f.env.Storage.Location() != job.Storage.Location():
		return fmt.Errorf("the follower is of %s, and the job is at %s", f.env.Storage.Location(), job.Storage.Location())
	case f.env.Delegate.Format() != job.Delegate.Format():
		return fmt.Errorf("%w: the follower's delegate is %q, and the job's is %q", ErrIncompatible, f.env.Delegate.Format(), job.Delegate.Format())
	}
	return f.replica.Err()
}

// Task returns the task that is followed.
func (f *Follower) Task() TaskID { return f.task }

// FollowerStats is a follower's figures since it began.
type FollowerStats struct {
	// Checkpoint is the one that reads see, or nil if there is none.
	Checkpoint *CheckpointID
	// Behind is how many checkpoint IDs later the newest is that the follower has heard of.
	Behind uint64
	// Lag is how long ago Checkpoint was last known to be the latest. It grows in an outage
	// too. While the owner is idle it stays under about a second.
	Lag time.Duration
	// Copies counts the times that the local copy was made, or made anew on a later base.
	Copies uint64
	// DiskBytes is the size of the delegate's local files.
	DiskBytes int64
	Storage   StorageStats
}

// Stats returns the follower's figures.
func (f *Follower) Stats() FollowerStats {
	status := f.replica.Status()
	stats := FollowerStats{
		Checkpoint: status.Shown, Lag: time.Since(status.Confirmed), Copies: status.Copies,
		DiskBytes: status.DiskBytes, Storage: f.env.storageStats(),
	}
	if shown, latest := status.Shown, status.Latest; shown != nil && latest != nil && *latest > *shown {
		stats.Behind = uint64(*latest - *shown)
	}
	return stats
}

// Health returns nil if all is well. Otherwise it returns ErrClosed, or why the follower
// cannot catch up, such as a *DamageError, or that its lag is over 30 seconds.
func (f *Follower) Health() error {
	if err := f.replica.Err(); err != nil {
		return err
	}
	status := f.replica.Status()
	var late error
	if lag := time.Since(status.Confirmed); lag > tolerableLag {
		late = fmt.Errorf("the follower has not caught up for %v", lag.Round(time.Second))
	}
	return errors.Join(status.Err, late, f.env.requests.Silence())
}

// Close removes the local copy. Reads give ErrClosed from then on, even those under way.
// After a promotion, or a second time, it does nothing.
func (f *Follower) Close() error { return f.replica.Close() }
