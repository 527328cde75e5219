package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// Run is a job that has started. Any goroutine may call it.
type Run struct {
	// outer is the caller's context. ctx ends with the tasks too, and its cause is the first error.
	outer, ctx  context.Context
	end         context.CancelCauseFunc
	parallelism int
	now         func() time.Time
	// clock is nil, except in a test.
	clock *atomic.Int64

	job        *cairn.Job
	stores     []*cairn.Store
	committers []*sink.Committer

	rounds []*round
	// free has the rounds that are not under way, in order.
	free chan *round
	// wake asks the reader for another round.
	wake mailbox.Signal
	// barriers counts those that the reader has cut for.
	barriers atomic.Int64
	pumps    sync.WaitGroup

	// savepoint holds the latest one, or nil. Whoever triggers another takes it out meanwhile, and the end of the run for good.
	savepoint chan *cairn.Pending

	done chan struct{}
	err  error
}

func newRun(ctx context.Context, parallelism, rounds int, now func() time.Time) *Run {
	r := &Run{
		outer: ctx, parallelism: parallelism, now: now, free: make(chan *round, rounds), wake: mailbox.NewSignal(),
		savepoint: make(chan *cairn.Pending, 1), done: make(chan struct{}),
	}
	r.savepoint <- nil
	if r.ctx, r.end = context.WithCancelCause(ctx); now == nil {
		r.now = time.Now
	}
	for slot := range rounds {
		r.rounds = append(r.rounds, &round{slot: slot, size: 1})
		r.free <- r.rounds[slot]
	}
	return r
}

func (r *Run) start(j *Job, options cairn.Options) error {
	works, err := r.open(j, options)
	if err != nil {
		return errors.Join(err, r.close())
	}
	// Duty 22. The committer's task may have finished, and would then not notice.
	r.watch(r.job.Done(), r.job.Err)
	for _, committer := range r.committers {
		r.watch(committer.Done(), committer.Err)
	}
	var tasks sync.WaitGroup
	for i, work := range works {
		tasks.Go(func() {
			if err := work(); err != nil {
				r.end(fmt.Errorf("task %s: %w", r.stores[i].Info().Task, err))
			}
		})
	}
	go func() {
		defer close(r.done)
		tasks.Wait()
		r.err = errors.Join(r.conclude(), r.close())
	}()
	return nil
}

// open opens every task (duty 1), and returns the work of each.
func (r *Run) open(j *Job, options cairn.Options) (works []func() error, err error) {
	defer func() { err = cmp.Or(panicked(recover()), err) }()
	operators, err := j.operators()
	if err != nil {
		return nil, err
	}
	shape := cairn.JobOptions{DropOperators: j.Drop, Operators: []cairn.Operator{{Name: readerName, Parallelism: 1, Source: true}}}
	for _, stage := range operators[1:] {
		shape.Operators = append(shape.Operators, cairn.Operator{Name: stage.name, Parallelism: r.parallelism})
	}
	if r.job, err = cairn.OpenJob(r.ctx, options, shape); err != nil {
		return nil, err
	}
	var ids []cairn.TaskID
	var owners []*operator
	for i, o := range shape.Operators {
		for index := range o.Parallelism {
			ids, owners = append(ids, cairn.TaskID{Operator: o.Name, Index: index}), append(owners, operators[i])
		}
	}
	r.stores = make([]*cairn.Store, len(ids))
	restores, ctx := errgroup.WithContext(r.ctx)
	for i, id := range ids {
		restores.Go(func() (err error) {
			r.stores[i], err = r.job.OpenTask(ctx, id)
			return err
		})
	}
	if err := restores.Wait(); err != nil {
		return nil, err
	}
	for i, store := range r.stores {
		var work func() error
		t, err := newTask(r, store)
		if err == nil {
			work, err = owners[i].open(t)
		}
		if err != nil {
			return nil, fmt.Errorf("task %s: %w", ids[i], err)
		}
		works = append(works, work)
	}
	return works, nil
}

func (r *Run) watch(done <-chan struct{}, why func() error) {
	go func() {
		select {
		case <-done:
			r.end(why())
		case <-r.ctx.Done():
		}
	}()
}

// awaitStop returns cairn.ErrStopped once a stop has completed, or nil if it has failed and the job goes on.
func (r *Run) awaitStop(trigger cairn.Trigger) error {
	stop := <-r.savepoint
	r.savepoint <- stop
	if stop == nil || stop.ID() < trigger.ID {
		return errors.New("stop a flow with Run.Savepoint, not through its cairn.Job")
	}
	if stop.ID() == trigger.ID {
		if _, err := stop.Wait(r.ctx); err == nil {
			return cairn.ErrStopped
		}
	}
	return nil
}

// conclude makes the end durable once the tasks have returned, and waits for the sinks (duty 13).
func (r *Run) conclude() (err error) {
	cause := context.Cause(r.ctx)
	if cause != nil && !errors.Is(cause, cairn.ErrStopped) {
		return cause
	}
	var last *cairn.Pending
	if savepoint := <-r.savepoint; savepoint != nil { // closing would abort it
		if result, err := savepoint.Wait(r.outer); err == nil && result.Stopped {
			last = savepoint
		}
	}
	if last == nil && cause != nil {
		return cause
	} else if last == nil {
		if last, err = r.job.Checkpoint(); err != nil {
			return err
		}
	}
	_, err = last.Wait(r.outer)
	for i := 0; err == nil && i < len(r.committers); i++ {
		err = r.committers[i].Drain(r.outer, last)
	}
	return err
}

// close closes the stores and then the job (duty 15).
func (r *Run) close() (err error) {
	r.end(cairn.ErrClosed)
	returned := make(chan struct{})
	go func() { r.pumps.Wait(); close(returned) }()
	select {
	case <-returned:
	case <-time.After(patience): // a Read that is stuck, as on a pipe, can reach nothing but its own buffer
	}
	for _, store := range slices.Backward(r.stores) {
		if store != nil {
			err = cmp.Or(err, store.Close())
		}
	}
	if r.job != nil {
		err = cmp.Or(err, r.job.Close())
	}
	return err
}

// Wait returns when the run has ended and is closed. After the end of the input or a stop it
// returns nil, and all output is committed. Otherwise it returns the first error, such as a
// [*RecordError] or that of the context, and the next run resumes from the last checkpoint.
func (r *Run) Wait() error {
	<-r.done
	return r.err
}

// Savepoint writes a self-contained copy of the job's state to an empty destination, and returns
// when that is durable. With options.Stop the run then ends, and no window closes early for it.
// If the savepoint fails, the run goes on.
func (r *Run) Savepoint(ctx context.Context, destination storage.Storage, options cairn.SavepointOptions) (cairn.Result, error) {
	select {
	case latest := <-r.savepoint:
		pending, err := r.job.Savepoint(ctx, destination, options)
		if r.savepoint <- cmp.Or(pending, latest); err != nil {
			return cairn.Result{}, err
		}
		return pending.Wait(ctx)
	case <-r.done:
		return cairn.Result{}, fmt.Errorf("the run has ended: %w", cairn.ErrClosed)
	case <-ctx.Done():
		return cairn.Result{}, ctx.Err()
	}
}

// Job returns the job that coordinates the run, for its Stats, its Health and further checkpoints.
func (r *Run) Job() *cairn.Job { return r.job }

// Stores returns the stores of all tasks, for their Stats and Health, or for package metrics.
func (r *Run) Stores() []*cairn.Store { return slices.Clone(r.stores) }

// panicked turns the result of recover into an error, so that a user's function cannot end the process.
func panicked(value any) error {
	if value == nil {
		return nil
	}
	return fmt.Errorf("panic: %v\n%s", value, debug.Stack())
}
