// Package coordinator makes the cuts of a job's tasks into consistent, durable checkpoints.
//
// A [Coordinator] owns a location. It gives each task an assignment, sends it a command
// for each cut, collects its report, and commits the manifest with the next head record.
// machine*.go decide, with no I/O; the other files carry out what they decide.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// closeTimeout bounds a commit under way and the tidying up at Close, together.
// The next owner finds out whether the commit landed, and sweeps what is left.
const closeTimeout = 3 * time.Second

// Coordinator owns a location and takes the checkpoints of one job. It keeps
// nothing that a successor needs: Open resumes from storage alone. Any goroutine may call it.
type Coordinator struct {
	config    Config
	collector *registry.Collector
	// collecting is the context of the background work that Close need not wait for.
	collecting     context.Context
	stopCollecting context.CancelFunc
	// writes is the context of all writes and of the last sweep. It ends soon after Close begins.
	writes     context.Context
	stopWrites context.CancelFunc
	// background counts the collector and the writes under way.
	background sync.WaitGroup
	// ended is closed when the job fails or closes.
	ended     chan struct{}
	closeOnce sync.Once

	// floor is that of the chain of heads. It belongs to the collector.
	floor uint64

	planning sync.Mutex
	plans    plans // guarded by planning

	mu      sync.Mutex
	machine *machine
	// links has the way to each task, by slot.
	links   []func(message.Command)
	pending map[ref.CheckpointID]*message.Future[checkpoint.Result]
	timer   *time.Timer
	// written is closed, and replaced, whenever the write of a head ends; writeErr is its error.
	written  chan struct{}
	writeErr error
	stats    checkpoint.Stats
	// trouble is the latest failure since the last checkpoint that Health should show.
	trouble error
	// notRunning is the latest failure for that reason, until its task runs.
	notRunning *checkpoint.Failure
}

// Open takes the location over, which fences any former owner, and makes its
// latest checkpoint, or what config.Start asks for, the one that tasks restore.
func Open(ctx context.Context, config Config) (*Coordinator, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Policy, config.Operators = withDefaults(config.Policy), slices.Clone(config.Operators)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	opened, err := takeOver(ctx, config)
	if err != nil {
		return nil, err
	}
	m := newMachine(config, opened, time.Now())
	c := &Coordinator{
		config:  config,
		ended:   make(chan struct{}),
		machine: m,
		links:   make([]func(message.Command), len(m.tasks)),
		pending: map[ref.CheckpointID]*message.Future[checkpoint.Result]{},
		written: make(chan struct{}),
		stats:   checkpoint.Stats{Opened: time.Now(), Failed: map[checkpoint.Reason]uint64{}},
	}
	if latest := m.head.Latest(); latest != nil {
		c.stats.Last = &checkpoint.Result{ID: latest.ID, Started: latest.Time, Bytes: latest.Size()}
	}
	c.collector = registry.NewCollector(config.Storage, m.registry, &c.mu)
	c.collector.Also(c.tidy)
	c.writes, c.stopWrites = context.WithCancel(context.Background())
	c.collecting, c.stopCollecting = context.WithCancel(context.Background())
	c.background.Go(func() { c.collector.Run(c.collecting) })
	c.step(func(*machine, time.Time) {}) // sets the timer
	return c, nil
}

// KeyGroups returns the job's number of key groups.
func (c *Coordinator) KeyGroups() int { return c.machine.keyGroups }

// Connect records that an attempt is running, and how commands reach it. deliver
// runs under the coordinator's lock: it must not block or call the coordinator.
func (c *Coordinator) Connect(task ref.TaskID, attempt ref.Attempt, deliver func(message.Command)) (err error) {
	if deliver == nil {
		return errors.New("a task needs a way to receive commands")
	}
	c.step(func(m *machine, _ time.Time) {
		var slot int
		if slot, err = m.start(task, attempt); err == nil {
			c.links[slot] = deliver
			if c.notRunning != nil && *c.notRunning.Task == task {
				c.notRunning = nil
			}
		}
	})
	return err
}

// Receive takes a task's report. If the error wraps ErrStaleAttempt, the sender has been replaced.
func (c *Coordinator) Receive(report message.Report) (err error) {
	c.step(func(m *machine, now time.Time) { err = m.receive(report, now) })
	return err
}

// Failover ends the attempts of a region and aborts the cuts in flight. Assign each of its tasks again.
func (c *Coordinator) Failover(region ...ref.TaskID) (err error) {
	c.step(func(m *machine, now time.Time) { err = m.failover(region, now) })
	return err
}

// Checkpoint triggers a checkpoint. The sources have been sent its trigger when it returns.
func (c *Coordinator) Checkpoint() (*checkpoint.Pending, error) { return c.trigger(nil, 0) }

// Savepoint triggers a savepoint at an empty destination. ctx covers only the check that it is empty.
func (c *Coordinator) Savepoint(ctx context.Context, destination storage.Storage, options savepoint.Options) (*checkpoint.Pending, error) {
	if options.Timeout < 0 {
		return nil, fmt.Errorf("the savepoint's timeout is negative: %s", options.Timeout)
	}
	id, err := savepoint.Reserve(ctx, destination)
	if err != nil {
		return nil, err
	}
	target := message.SavepointTarget{ID: id, Location: destination.Location(), Storage: destination, Canonical: options.Canonical, Stop: options.Stop}
	return c.trigger(&target, options.Timeout)
}

func (c *Coordinator) trigger(target *message.SavepointTarget, timeout time.Duration) (pending *checkpoint.Pending, err error) {
	c.step(func(m *machine, now time.Time) {
		var trigger message.Trigger
		if trigger, err = m.trigger(target, timeout, now); err == nil {
			future := &message.Future[checkpoint.Result]{ID: trigger.ID, Done: make(chan struct{}), Cancel: func() { c.cancel(trigger.ID) }}
			pending, c.pending[trigger.ID] = new(sealed.In[checkpoint.Pending](future)), future
		}
	})
	return pending, err
}

// cancel gives up a cut, unless its manifest is already being written.
func (c *Coordinator) cancel(id ref.CheckpointID) {
	c.step(func(m *machine, now time.Time) {
		if cut := m.find(id); cut != nil && cut.phase != saving {
			m.abort(cut, &checkpoint.Failure{Reason: checkpoint.Canceled, Err: context.Canceled}, now)
		}
	})
}

// Stats returns the current figures.
func (c *Coordinator) Stats() checkpoint.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.Failed, stats.ConsecutiveFailures, stats.InFlight = maps.Clone(stats.Failed), c.machine.failures.Count, len(c.machine.cuts)
	if stats.Last != nil {
		stats.Last = new(*stats.Last)
	}
	return stats
}

// Health returns nil, or why the job has ended, or why checkpoints or deletes are failing.
func (c *Coordinator) Health() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	troubles := []error{c.trouble, c.collector.Err()}
	if c.notRunning != nil {
		troubles = append(troubles, c.notRunning)
	}
	return cmp.Or(c.machine.err, errors.Join(troubles...))
}

// Done is closed when the job has failed or been closed.
func (c *Coordinator) Done() <-chan struct{} { return c.ended }

// Err returns why Done is closed, or nil if it is not.
func (c *Coordinator) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.machine.err
}

// Close aborts the cuts in flight, waits for a commit that is under way, and
// deletes what no checkpoint needs, unless it was fenced. It gives up on both after
// a few seconds. Close the tasks first.
func (c *Coordinator) Close() {
	c.closeOnce.Do(func() {
		defer c.stopWrites()
		defer time.AfterFunc(closeTimeout, c.stopWrites).Stop()
		c.step(func(m *machine, now time.Time) { m.halt(statebackend.ErrClosed, now) })
		c.stopCollecting()
		c.background.Wait()
		if errors.Is(c.Err(), checkpoint.ErrFenced) {
			return
		}
		if err := c.collector.Sweep(c.writes); err != nil {
			c.config.Logger.Warn("unneeded objects are left for the next owner to delete", "error", err)
		}
	})
}
