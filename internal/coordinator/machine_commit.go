package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/ref"
)

// commitNext starts the commit of the newest checkpoint that is ready. Its success subsumes the others.
func (m *machine) commitNext(now time.Time) {
	if m.writing != nil || m.err != nil {
		return
	}
	m.endUnchanged(now)
	for _, c := range slices.Backward(m.cuts) {
		if c.phase == ready {
			c.phase = committing
			m.write(m.head.With(c.manifest, m.policy.Retain))
			return
		}
	}
}

func (m *machine) write(head heads.Head) {
	head.Follow(m.follows)
	head.Try, head.NextCheckpoint = m.tries, m.nextID
	m.tries++
	m.writing, m.out.head = &head, &head
}

// settle reports whether the latest checkpoint is beyond doubt, and otherwise
// works towards that. A task must not restore before: a record that landed later
// would name output that the new attempt had already rolled back.
func (m *machine) settle() bool {
	if m.writing == nil && len(m.doubts) > 0 && m.err == nil {
		m.write(m.head)
	}
	return m.writing == nil && len(m.doubts) == 0
}

// headWritten takes the result of out.head.
func (m *machine) headWritten(result heads.Result, now time.Time) {
	head := *m.writing
	m.writing = nil
	var c *cut // nil for a record that only settles doubts
	if i := slices.IndexFunc(m.cuts, func(c *cut) bool { return c.phase == committing }); i >= 0 {
		c = m.cuts[i]
	}
	switch result.Outcome {
	case heads.Overtaken:
		m.follows, m.tries = result.Link, 0
		m.write(head)
		return
	case heads.Committed:
		m.committed(head, result.Link)
		if c != nil {
			m.complete(c, now)
		}
		// The record before the newest stays stored, with the operator state of its checkpoint.
		if c != nil && m.purged != nil && c.trigger.ID >= *m.purged && !errors.Is(m.err, checkpoint.ErrFenced) {
			m.purged = nil
			m.write(m.head)
		}
	case heads.Fenced, heads.Unknown:
		if result.Outcome == heads.Fenced {
			m.halt(result.Err, now)
			m.err = result.Err // it outranks any earlier cause, since it forbids cleaning up
		}
		if c != nil {
			m.doubts = append(m.doubts, c.trigger.ID)
			m.fail(c, &checkpoint.Failure{Reason: checkpoint.CommitFailed, Err: result.Err}, now)
		}
	}
	m.commitNext(now)
}

// committed lets go of all that the new head does not name. Records in doubt
// had its number or a lower one, so none of them can be the highest any more.
func (m *machine) committed(head heads.Head, link chain.Link) {
	for _, manifest := range m.head.Checkpoints {
		if manifest == head.Checkpoints[0] {
			break
		}
		m.registry.Drop(manifest.ID)
	}
	for _, id := range m.doubts {
		m.registry.Drop(id)
	}
	m.registry.Supersede(head.Dropped(&m.head)...)
	m.out.garbage = true
	head.Stored(link)
	m.head, m.follows, m.tries, m.doubts = head, link, 0, nil
}

func (m *machine) complete(c *cut, now time.Time) {
	m.failures, m.stopped = outage.Streak{}, c.trigger.IsStop()
	m.end(c, c.manifest.Size(), nil, now)
	for _, older := range slices.Clone(m.cuts) {
		if older.trigger.ID < c.trigger.ID && older.trigger.Savepoint == nil {
			m.fail(older, &checkpoint.Failure{Reason: checkpoint.Subsumed}, now)
		}
	}
	m.idle.completed(c)
	m.broadcast(message.Command{Completed: new(c.trigger.ID)})
}

// savepointWritten takes the result of out.savepoint. handedOver says that its manifest may exist.
func (m *machine) savepointWritten(id ref.CheckpointID, size int64, handedOver bool, err error, now time.Time) {
	c := m.find(id)
	if handedOver {
		m.registry.HandOver(id)
	}
	switch {
	case err != nil:
		m.fail(c, &checkpoint.Failure{Reason: checkpoint.SavepointFailed, Err: err}, now)
	case !c.trigger.IsStop():
		m.registry.Drop(id)
		m.end(c, size, nil, now)
	case c.doomed != nil:
		m.fail(c, c.doomed, now)
	default:
		c.phase = ready
		m.commitNext(now)
	}
}

// abort fails a cut, unless it has ended or its outcome is up to a write that is under way.
func (m *machine) abort(c *cut, failure *checkpoint.Failure, now time.Time) {
	switch {
	case !slices.Contains(m.cuts, c) || c.phase == committing:
	case c.phase == saving:
		c.doomed = failure
	default:
		m.fail(c, failure, now)
	}
}

func (m *machine) abortAll(reason checkpoint.Reason, cause error, now time.Time) {
	for _, c := range slices.Clone(m.cuts) {
		m.abort(c, &checkpoint.Failure{Reason: reason, Err: cause}, now)
	}
}

// fail is the one way for a cut to fail, so that each is counted at most once and none is missed.
func (m *machine) fail(c *cut, failure *checkpoint.Failure, now time.Time) {
	id := c.trigger.ID
	failure.ID, m.idle.calm = id, false
	if !slices.Contains(m.doubts, id) {
		m.registry.Drop(id)
	}
	if target := c.trigger.Savepoint; target != nil {
		if prefix, ours := m.registry.Abandon(id); ours {
			m.out.purges = append(m.out.purges, purge{*target, prefix})
		}
		if failure.Reason.Counted() {
			failure.Reason, failure.Err = checkpoint.SavepointFailed, errors.Join(errors.New(failure.Reason.String()), failure.Err)
		}
	}
	m.end(c, 0, failure, now)
	if failure.Reason != checkpoint.NotRunning && failure.Reason != checkpoint.Subsumed {
		m.broadcast(message.Command{Aborted: &id})
	}
	if failure.Reason.Counted() {
		if m.failures.Fail(now, m.policy.FailureLimit, usualFailureLimit) {
			m.halt(fmt.Errorf("%w (%d): %w", checkpoint.ErrTooManyFailures, m.failures.Count, failure), now)
		}
	}
}

func (m *machine) end(c *cut, size int64, failure *checkpoint.Failure, now time.Time) {
	m.cuts = slices.DeleteFunc(m.cuts, func(other *cut) bool { return other == c })
	result := checkpoint.Result{ID: c.trigger.ID, Started: c.started, Duration: now.Sub(c.started), Bytes: size, Stopped: failure == nil && c.trigger.IsStop()}
	if target := c.trigger.Savepoint; target != nil {
		result.Savepoint = target.Location
	} else {
		m.lastEnded = now
	}
	m.out.results = append(m.out.results, outcome{result, failure})
}
