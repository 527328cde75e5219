package cairn

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/coordinator"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/storage"
)

// Job owns a location and coordinates the checkpoints of many tasks. Open those
// in this process with OpenTask. For one elsewhere, use Assign, the function
// [OpenTask], Connect and Receive. Any goroutine may call a Job.
type Job struct {
	env         *environment
	coordinator *coordinator.Coordinator
	closing     closing
}

// OpenJob takes over the location, which fences its former owner, and prepares
// to restore its latest checkpoint. No checkpoint is taken until every task is open.
func OpenJob(ctx context.Context, options Options, job JobOptions) (*Job, error) {
	env, err := newEnvironment(options)
	if err != nil {
		return nil, err
	}
	opened, err := coordinator.Open(ctx, env.coordinatorConfig(job))
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", env.Storage.Location(), err)
	}
	return &Job{env: env, coordinator: opened}, nil
}

// KeyGroups returns the number of key groups, for routing keys to tasks.
func (j *Job) KeyGroups() int { return j.coordinator.KeyGroups() }

// OpenTask restores one task in this process, from the latest checkpoint.
// To open a task for a second time, call Failover first.
func (j *Job) OpenTask(ctx context.Context, task TaskID) (*Store, error) {
	return j.openTask(ctx, task, nil)
}

// Promote is OpenTask for the task that a follower from [FollowTask] follows. See [Follower.Promote].
func (j *Job) Promote(ctx context.Context, follower *Follower) (*Store, error) {
	if err := follower.fits(j.env); err != nil {
		return nil, err
	}
	return j.openTask(ctx, follower.task, follower)
}

func (j *Job) openTask(ctx context.Context, task TaskID, from *Follower) (*Store, error) {
	assignment, err := j.coordinator.Assign(ctx, task)
	if err != nil {
		return nil, err
	}
	// A report is refused only once the attempt has ended, which the task is told.
	store, err := openStore(ctx, j.env, assignment, func(report message.Report) { _ = j.coordinator.Receive(report) }, from)
	if err != nil {
		return nil, err
	}
	store.job = j
	if err := j.coordinator.Connect(task, assignment.Attempt, store.receive); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return store, nil
}

// Assign begins an attempt of a task in another process. Carry the assignment
// there, give it to [OpenTask], and call Connect once that has returned.
func (j *Job) Assign(ctx context.Context, task TaskID) (Assignment, error) {
	assignment, err := j.coordinator.Assign(ctx, task)
	return sealed.In[Assignment](assignment), err
}

// Connect says that an assigned task is running. send is to carry each command to
// that task's [Store.Receive]. It is called in order, on a goroutine of its own, and may block.
func (j *Job) Connect(assignment Assignment, send func(Command)) error {
	if send == nil {
		return errors.New("a task needs a way to receive commands")
	}
	var outbox mailbox.Queue
	return j.coordinator.Connect(assignment.Task(), sealed.Open(assignment).Attempt, func(command message.Command) {
		outbox.Post(func() { send(sealed.In[Command](command)) })
	})
}

// Receive takes a report from a task in another process. Reports may be late,
// repeated or reordered. After ErrStaleAttempt, have the sender closed.
func (j *Job) Receive(report Report) error { return j.coordinator.Receive(sealed.Open(report)) }

// Failover ends a region's tasks, and aborts the checkpoints in flight. Close the
// region's stores and open them again; they restore from the last completed
// checkpoint while all other tasks keep running.
func (j *Job) Failover(region ...TaskID) error { return j.coordinator.Failover(region...) }

// Checkpoint sends the sources a trigger, and returns at once.
func (j *Job) Checkpoint() (*Pending, error) { return j.coordinator.Checkpoint() }

// Savepoint sends the sources the trigger for a savepoint of the whole job, once
// it has checked that the destination is empty. The savepoint goes on after ctx ends.
func (j *Job) Savepoint(ctx context.Context, destination storage.Storage, options SavepointOptions) (*Pending, error) {
	if destination != nil {
		destination = j.env.bound(destination)
	}
	pending, err := j.coordinator.Savepoint(ctx, destination, options)
	if err == nil && options.Stop {
		j.env.receipts.Stopping(pending.ID(), destination) // The committer's task may have finished, and take no cut.
	}
	return pending, err
}

// Stats returns the job's figures. Each store has its own.
func (j *Job) Stats() JobStats {
	return JobStats{Checkpoints: j.coordinator.Stats(), Storage: j.env.storageStats()}
}

// Health returns nil, or why the job has ended, or why its checkpoints or its clean-up are failing.
func (j *Job) Health() error {
	if err := j.Err(); err != nil {
		return err
	}
	return errors.Join(j.coordinator.Health(), j.env.requests.Silence())
}

// Done is closed when the job has failed or been closed. Its tasks are then halted.
func (j *Job) Done() <-chan struct{} { return j.coordinator.Done() }

// Err returns why Done is closed, or nil if it is not.
func (j *Job) Err() error { return j.coordinator.Err() }

// Close aborts the checkpoints in flight and deletes what no checkpoint needs.
// It takes no checkpoint, and returns within seconds whatever hangs; the next owner then does the deleting.
// Close the job's stores first.
func (j *Job) Close() error {
	j.closing.once(j.coordinator.Close)
	j.env.events.Drain(closePatience)
	return nil
}
