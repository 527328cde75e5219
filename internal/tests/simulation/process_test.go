package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
)

const tick = 2 * time.Second

// process is one run of the job: a coordinator, its tasks, and a small stream
// engine, whose one goroutine owns them all.
type process struct {
	*world
	*access
	name  string
	asked *lineage
	// dice is for the engine's choices, and faults for those of storage and the network.
	dice, faults *dice
	// ctx ends when the process is killed.
	ctx    context.Context
	cancel context.CancelFunc
	ended  atomic.Bool

	// standBy is how long the process follows the job before it takes over, with the followers that it then has.
	standBy   time.Duration
	followers map[cairn.TaskID]*cairn.Follower

	parallelism map[string]int
	options     cairn.Options
	sink        filesink.Config
	job         *cairn.Job
	opened      time.Time
	regions     []*region
	// owner is the latest assignment, which tells the epoch and the lineage.
	owner atomic.Pointer[message.Assignment]
	// last is a stop, or the checkpoint after the end of the input.
	last *cairn.Pending
	// abandoned has the destinations of the savepoints that failed.
	abandoned sync.Map

	mu    sync.Mutex
	tasks map[cairn.TaskID]*task
}

// region is the tasks that fail over together, sources first.
type region struct {
	ids []cairn.TaskID
	// partitions is what its sources read, once they have been open.
	partitions []int
}

func (p *process) kill() {
	p.dead.Store(true)
	p.cancel()
}

func (p *process) task(id cairn.TaskID) *task {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tasks[id]
}

func (p *process) allTasks() []*task {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.tasks))
}

func (p *process) tasksOf(operator string) (ids []cairn.TaskID) {
	for i := range p.parallelism[operator] {
		ids = append(ids, cairn.TaskID{Operator: operator, Index: i})
	}
	return ids
}

func (p *process) main() {
	defer p.ended.Store(true)
	defer p.cancel()
	defer p.closeFollowers()
	err := p.openJob()
	if err == nil {
		err = p.work()
		p.closeTasks(slices.Concat(p.tasksOf(readOperator), p.tasksOf(applyOperator), p.tasksOf(copyOperator)))
		_ = p.job.Close()
	}
	p.log(p.name, "ends:", err)
	switch {
	case errors.Is(err, cairn.ErrFenced):
		p.note("owner fenced")
	case errors.Is(err, cairn.ErrTooManyFailures):
		p.note("failure limit reached")
	}
	if p.countAsker(p.asked, -1); err != nil && !p.withdraw(p.asked, err) {
		p.judge(err)
	}
}

func (p *process) openJob() (err error) {
	options := p.world.options
	if options.WorkDir != "" {
		options.Delegate = vfsdir.LSM(errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(p.localDiskCall)))
		if p.seed%32 == 0 {
			options.Delegate = vfsdir.Splitting(options.Delegate, 8)
		}
	}
	options.Resources = cairn.NewResources(p.resources)
	options.Listener.CheckpointEnded = p.cutEnded
	options.Listener.MaterializationEnded = func(id cairn.TaskID, result materializer.Result) {
		p.note(map[bool]string{true: "materialization", false: "materialization failed"}[result.Err == nil], id, result.ID)
	}
	if p.options, err = p.access.options(p.ctx, options, p.asked); err != nil {
		return err
	}
	if p.sink, err = p.sinkConfig(); err != nil {
		return err
	}
	if err := p.followJob(); err != nil {
		return err
	}
	var shape cairn.JobOptions
	for _, name := range []string{readOperator, applyOperator, copyOperator} {
		shape.Operators = append(shape.Operators, cairn.Operator{Name: name, Parallelism: p.parallelism[name], Source: name != applyOperator})
	}
	if p.job, err = cairn.OpenJob(p.ctx, p.options, shape); err == nil {
		p.opened = time.Now()
		p.newestJob.Store(p.job)
	}
	// What was pending in a savepoint may have been rolled back since. Nothing else may be lost.
	// A rival may have rewound the job at any time until now.
	p.sink.Policy.SkipUnconfirmed = p.mayInherit()
	return err
}

func (p *process) cutEnded(result cairn.Result, err error) {
	if owner := p.owner.Load(); owner != nil {
		p.history.ended(owner.Attempt.Epoch, owner.Lineage, result, err)
	}
	if err != nil && result.Savepoint != "" {
		p.abandoned.Store(result.Savepoint, true)
	}
	if _, damaged := errors.AsType[*cairn.DamageError](err); damaged {
		p.judge(err)
	}
}

// receive takes a report off the network. One that outlives its coordinator goes to the next.
func (p *process) receive(report cairn.Report) {
	job := p.job
	if p.dead.Load() || p.ended.Load() {
		job = p.newestJob.Load()
	}
	switch err := job.Receive(report); {
	case errors.Is(err, cairn.ErrStaleAttempt):
		p.note("report of an ended attempt refused")
	case job != p.job || err != nil && job.Err() == nil:
		p.failf("the report %+v, to its own coordinator (%t), got %v", report, job == p.job, err)
	}
}

// watchHeads reads the location as a tool does, whose listings are slow. It must find a head, and never go back.
func (p *process) watchHeads() {
	location := p.access.site.inspect(stateLocation)
	for seen := uint64(0); p.stormy.Load() && !p.dead.Load() && !p.ended.Load(); time.Sleep(5 * time.Second) {
		switch head, err := heads.Read(p.ctx, slowListings{location, location, p.midListing}); {
		case p.ctx.Err() != nil:
			return
		case err != nil:
			p.t.Errorf("a reader beside %s: %v", p.name, err)
			return
		case head.Number < seen:
			p.t.Errorf("a reader beside %s has gone back from head %d to %d", p.name, seen, head.Number)
		default:
			seen = head.Number
		}
	}
}

func (p *process) work() error {
	p.regions = []*region{{ids: append(p.tasksOf(readOperator), p.tasksOf(applyOperator)...)}}
	for _, id := range p.tasksOf(copyOperator) {
		p.regions = append(p.regions, &region{ids: []cairn.TaskID{id}})
	}
	if err := p.restore(slices.Concat(keyedPartitionList, copiedPartitionList), p.regions...); err != nil {
		return errors.Join(err, p.job.Err())
	}
	p.background.Go(p.watchHeads)
	p.background.Go(p.watchState)
	for {
		if err := errors.Join(sleep(p.ctx, tick), p.job.Err()); err != nil {
			return err
		}
		if p.stormy.Load() {
			p.meddle()
		}
		for _, r := range p.regions {
			if err := p.stepRegion(r); err != nil {
				return errors.Join(err, p.job.Err())
			}
		}
		if over, err := p.stepEnding(); over {
			return err
		}
	}
}

// restore opens the tasks of some regions, and compares them with the model.
func (p *process) restore(partitions []int, regions ...*region) error {
	var readers []*reader
	var keyed []*tables
	for _, r := range regions {
		var sources []*task
		r.partitions = nil
		for _, id := range r.ids {
			t, err := p.openTask(id)
			if err != nil {
				return err
			}
			p.mu.Lock()
			p.tasks[id] = t
			p.mu.Unlock()
			if t.reader != nil {
				sources, readers = append(sources, t), append(readers, t.reader)
				r.partitions = slices.AppendSeq(r.partitions, maps.Keys(t.reader.places()))
				continue
			}
			t.inputs, keyed = make([]channel, len(sources)), append(keyed, t.tables)
			for _, source := range sources {
				source.downstream = append(source.downstream, t)
			}
		}
		slices.Sort(r.partitions)
	}
	return p.checkRestore(p.asked, partitions, readers, keyed)
}

func (p *process) stepRegion(r *region) error {
	if p.stormy.Load() && p.dice.below(1000) < p.failoverRate {
		return p.failOver(r)
	}
	for _, id := range r.ids {
		if err := p.task(id).step(); err != nil {
			if p.job.Err() != nil || errors.Is(err, cairn.ErrFenced) {
				return err
			}
			p.note("task failed", id, err)
			p.judge(err)
			return p.failOver(r)
		}
	}
	return nil
}

func (p *process) failOver(r *region) error {
	if p.note("region failover", p.name, r.ids); p.steady.Load() {
		return errors.New("a failover was needed long after the last fault")
	}
	// The old tasks go before or after the coordinator hears of it.
	if p.dice.percent(30) {
		p.closeTasks(r.ids)
	}
	if err := p.job.Failover(r.ids...); err != nil {
		return err
	}
	p.closeTasks(r.ids)
	return p.restore(r.partitions, r)
}

func (p *process) closeTasks(ids []cairn.TaskID) {
	for _, id := range ids {
		p.mu.Lock()
		t := p.tasks[id]
		delete(p.tasks, id)
		p.mu.Unlock()
		if t != nil {
			p.noteFolds(t.Store)
			p.judge(t.Close())
		}
	}
}

// meddle does what an operator of the job might.
func (p *process) meddle() {
	var pending *cairn.Pending
	switch roll := p.dice.below(100); {
	case roll < 8:
		pending, _ = p.job.Checkpoint()
	case roll < 14 && p.last == nil:
		options := cairn.SavepointOptions{Canonical: p.dice.percent(30), Stop: p.dice.percent(15)}
		destination, err := p.open(p.ctx, savepointLocation(int(p.destinations.Inc())))
		if err == nil {
			pending, err = p.job.Savepoint(p.ctx, destination, options)
		}
		if p.judge(err); options.Stop {
			p.last = pending
		}
	}
	if pending != nil && p.dice.percent(10) {
		p.later(pending.Cancel)
	}
}

// stepEnding reports whether the job has stopped, or has completed its last checkpoint.
func (p *process) stepEnding() (over bool, err error) {
	finished := !slices.ContainsFunc(p.allTasks(), func(t *task) bool { return !t.finished })
	if p.last == nil {
		if finished {
			p.last, err = p.job.Checkpoint()
		}
		return err != nil, err
	}
	select {
	case <-p.last.Done():
	default:
		return false, nil
	}
	result, err := p.last.Wait(p.ctx)
	if err != nil {
		p.last = nil // the sources go on
		return false, nil
	}
	if err := p.drain(); err != nil {
		return true, err
	}
	if result.Stopped {
		p.note("stop")
		return true, nil
	}
	want, _ := p.input.stateAt(p.finalPlaces())
	for _, id := range p.tasksOf(applyOperator) {
		tables := p.task(id).tables
		err = errors.Join(err, tables.check(want), tables.hasTimers(want))
	}
	p.complete.Store(true)
	return true, err
}

// excuses are the errors that faults can explain.
var excuses = []error{
	faultstore.ErrInjected, context.DeadlineExceeded, context.Canceled, cairn.ErrFenced, cairn.ErrStaleAttempt,
	cairn.ErrTooManyFailures, cairn.ErrBackPressure, cairn.ErrBusy, cairn.ErrStopped,
	sink.ErrNoCommitter, // its requests may be lost for longer than a writer waits
}

// judge fails the test for an error that neither a fault nor a takeover explains.
func (p *process) judge(err error) {
	_, damaged := errors.AsType[*cairn.DamageError](err)
	switch {
	case err == nil:
	case errors.Is(err, errWrongState):
		p.failf("%s: %v", p.name, err)
	case !damaged && slices.ContainsFunc(excuses, func(excuse error) bool { return errors.Is(err, excuse) }):
	case !damaged && p.job != nil && p.job.Err() != nil: // its cause reaches the tasks only as text
	case !p.superseded():
		p.failf("%s: %v", p.name, err)
	}
}

// superseded reports whether a later owner may have deleted what this one needs.
func (p *process) superseded() bool {
	head, err := heads.Read(context.Background(), p.access.site.inspect(stateLocation))
	if owner := p.owner.Load(); owner != nil {
		return err == nil && head.Epoch > owner.Attempt.Epoch
	}
	// Before the first assignment its epoch is unknown, but only a rival can have a later one.
	return p.job != nil && p.newestJob.Load() != p.job
}
