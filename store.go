package cairn

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/task"
	"github.com/cairn-state/cairn/ref"
)

// standaloneOperator names the one operator of a standalone store.
const standaloneOperator = "main"

// handle lets package state declare states on a Store.
type handle = rawstate.Embedded

// Store is the state of one task. Declare typed states on it with package state.
//
// One goroutine, the owner, uses the store and its states. Any goroutine may call
// Stats, Health, Err, Info, Due, Receive and Materialize.
type Store struct {
	handle
	env         *environment
	task        *task.Task
	info        Info
	restoreTime time.Duration

	// job is nil if the coordinator is in another process. A standalone store owns it.
	job        *Job
	standalone bool
	// drains are the hooks that Finish and a stop wait for.
	drains []func(context.Context, CheckpointID) error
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

// Open returns a standalone store, restored from the latest checkpoint at the
// location, or empty if there is none. It takes the location over from any former
// owner. The store is a job of one task, whose operator is named "main".
func Open(ctx context.Context, options Options) (*Store, error) {
	job, err := OpenJob(ctx, options, JobOptions{Operators: []Operator{{Name: standaloneOperator, Parallelism: 1, Source: true}}})
	if err != nil {
		return nil, err
	}
	store, err := job.OpenTask(ctx, TaskID{Operator: standaloneOperator})
	if err != nil {
		return nil, errors.Join(err, job.Close())
	}
	store.standalone = true
	return store, nil
}

// OpenTask restores a task whose job is in another process. options must lead to
// the job's location; its Start, KeyGroups and Checkpoints are not used.
// send is to carry each report to [Job.Receive]. Any goroutine may call it, the
// owner's too, so it should not block for long.
func OpenTask(ctx context.Context, options Options, assignment Assignment, send func(Report)) (*Store, error) {
	if send == nil {
		return nil, errors.New("a task needs a way to send reports")
	}
	env, err := newEnvironment(options)
	if err = cmp.Or(err, assignment.Validate()); err != nil {
		return nil, err
	}
	return openStore(ctx, env, assignment, send)
}

func openStore(ctx context.Context, env *environment, a Assignment, send func(Report)) (*Store, error) {
	started := time.Now()
	dir, err := env.openWorkDir(a.Task)
	if err != nil {
		return nil, err
	}
	t, err := task.Open(ctx, env.taskConfig(a, dir, send))
	if err != nil {
		return nil, err
	}
	info := Info{
		Task: a.Task, Parallelism: a.Parallelism, KeyGroups: a.KeyGroups, Groups: a.Groups(), Attempt: a.Attempt,
		Lineage: a.Lineage, Restored: a.Restored, Finished: a.State.Finished, Unaligned: a.Unaligned,
	}
	return &Store{handle: rawstate.Embed(t.Raw), env: env, task: t, info: info, restoreTime: time.Since(started)}, nil
}

// Info says which task the store is, and what it was restored from.
func (s *Store) Info() Info { return s.info }

// Due fires when the owner should call RunDue: for a trigger, a TTL sweep or a
// failure. It also fires when a processing-time timer comes due.
func (s *Store) Due() <-chan struct{} { return s.task.Due }

// RunDue takes the cuts that the coordinator has asked of this source, and a short
// step of the TTL sweep. Call it between records. The task of a job must send the
// returned triggers downstream, as barriers, before any further record.
func (s *Store) RunDue() ([]Trigger, error) { return s.task.RunDue() }

// Materialize uploads a base that holds everything up to the last cut, and waits
// for it. This happens by itself, as Options.Materialize says, so few programs
// need it; if a run is under way, it waits for that one instead. Until a
// checkpoint has completed on the previous base, or while a savepoint is being
// written, it gives ErrMaterializationSkipped.
func (s *Store) Materialize(ctx context.Context) error {
	if err := s.Err(); err != nil {
		return err
	}
	return s.task.Materializer.Materialize(ctx)
}

// Err returns why the store can take no more checkpoints, or nil if it can.
func (s *Store) Err() error { return s.task.Err() }

// Health returns nil if all is well. Otherwise it returns Err, or else what is
// going wrong in the background: a *Failure, an *OverdueError, or failing uploads or deletes.
func (s *Store) Health() error {
	if err := s.Err(); err != nil {
		return err
	}
	if s.standalone {
		return errors.Join(s.task.Health(), s.job.Health())
	}
	return s.task.Health()
}

// Close frees the store. It takes no checkpoint, and gives up those that have not
// been waited for. Calling it again does nothing.
func (s *Store) Close() error {
	err := s.task.Close()
	if s.standalone {
		return errors.Join(err, s.job.Close())
	}
	if s.job == nil {
		s.env.events.Drain()
	}
	return err
}
