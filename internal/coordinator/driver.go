package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
)

// step gives the machine one event, and carries out its effects. Nothing here waits for I/O.
func (c *Coordinator) step(event func(m *machine, now time.Time)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, now := c.machine, time.Now()
	alive := m.err == nil
	event(m, now)
	out := m.out
	m.out = effects{}

	// Notices go first, so that whoever waits for a checkpoint finds its effects in place.
	for _, sent := range out.commands {
		if deliver := c.links[sent.slot]; deliver != nil {
			deliver(sent.command)
		}
	}
	for _, ended := range out.results {
		c.publish(ended)
	}
	if out.check != nil {
		c.background.Go(func() { c.check(*out.check) })
	}
	if out.head != nil {
		c.background.Go(func() { c.writeHead(out.head) })
	}
	if out.savepoint != nil {
		c.background.Go(func() { c.writeSavepoint(out.savepoint) })
	}
	for _, p := range out.purges {
		c.collector.Purge(p.target.Storage, p.prefix)
	}
	if out.sweep {
		c.collector.RequestSweep()
	} else if out.garbage || len(out.results) > 0 {
		c.collector.Wake()
	}
	if errors.Is(m.err, checkpoint.ErrFenced) {
		c.stopCollecting() // even if the job had ended for another cause before
	}
	if alive && m.err != nil {
		c.announceEnd(m.err)
	}
	c.schedule(now)
}

func (c *Coordinator) schedule(now time.Time) {
	at, wanted := c.machine.nextTick()
	switch {
	case wanted && c.timer == nil:
		c.timer = time.AfterFunc(at.Sub(now), func() { c.step((*machine).tick) })
	case wanted:
		c.timer.Reset(at.Sub(now))
	case c.timer != nil:
		c.timer.Stop()
	}
}

func (c *Coordinator) announceEnd(err error) {
	close(c.ended)
	if errors.Is(err, statebackend.ErrClosed) && !errors.Is(err, checkpoint.ErrTooManyFailures) {
		return
	}
	c.config.Logger.Error("the job has failed", "error", err)
	if c.config.OnFailure != nil {
		c.config.OnFailure(err)
	}
}

// publish makes the end of a cut visible: in the figures, the log, the listener and its Pending.
func (c *Coordinator) publish(ended outcome) {
	result := ended.result
	var err error
	if ended.err == nil {
		c.recordSuccess(result)
	} else {
		c.recordFailure(result, ended.err)
		err = ended.err
	}
	if c.config.OnResult != nil {
		c.config.OnResult(result, err)
	}
	if pending := c.pending[result.ID]; pending != nil {
		if ended.err != nil && ended.err.Reason == checkpoint.Subsumed {
			result, err = *c.stats.Last, nil
		}
		delete(c.pending, pending.ID)
		pending.Result, pending.Err = result, err
		close(pending.Done)
	}
}

func (c *Coordinator) recordSuccess(result checkpoint.Result) {
	if result.Savepoint != "" {
		c.stats.Savepoints++
	}
	if result.Unchanged {
		c.stats.Unchanged++
	}
	if result.Savepoint == "" || result.Stopped {
		c.stats.Completed++
		c.stats.Duration += result.Duration
		c.stats.Last, c.trouble, c.notRunning = &result, nil, nil
	}
}

func (c *Coordinator) recordFailure(result checkpoint.Result, failure *checkpoint.Failure) {
	c.stats.Failed[failure.Reason]++
	counted := failure.Reason.Counted()
	// Two reasons that do not count can recur for ever, so Health has to show them too.
	switch {
	case result.Savepoint != "":
	case failure.Reason == checkpoint.NotRunning:
		c.notRunning = failure
	case counted || failure.Reason == checkpoint.UnionStateFinished:
		c.trouble = failure
	}
	if counted || failure.Reason == checkpoint.SavepointFailed {
		c.config.Logger.Warn("checkpoint failed", "error", failure, "consecutive", c.machine.failures.Count)
	}
}

func (c *Coordinator) writeHead(head *heads.Head) {
	ctx, cancel := context.WithTimeout(c.writes, c.config.Policy.Timeout)
	defer cancel()
	result := heads.Commit(ctx, c.config.Storage, head)
	c.step(func(m *machine, now time.Time) {
		m.headWritten(result, now)
		close(c.written)
		c.written, c.writeErr = make(chan struct{}), result.Err
	})
}

func (c *Coordinator) check(link chain.Link) {
	newest, _ := heads.Chain(c.config.Storage).IsNewest(c.collecting, link) // the commit that follows reports a failure
	c.step(func(m *machine, _ time.Time) { m.checked(newest) })
}

func (c *Coordinator) tidy(ctx context.Context, sweep bool) (err error) {
	c.mu.Lock()
	head := c.machine.head
	c.mu.Unlock()
	c.floor, err = head.Tidy(ctx, c.config.Storage, c.floor, sweep)
	return err
}

func (c *Coordinator) writeSavepoint(write *savepointWrite) {
	ctx, cancel := context.WithDeadline(c.writes, write.deadline)
	defer cancel()
	handedOver, err := savepoint.Complete(ctx, sealed.In[savepoint.Manifest](write.manifest), c.config.Storage, write.target.Storage)
	size := write.manifest.Size()
	c.step(func(m *machine, now time.Time) { m.savepointWritten(write.manifest.ID, size, handedOver, err, now) })
}
