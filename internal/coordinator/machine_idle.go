package coordinator

import (
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
)

const (
	// An idle job still commits, so that old checkpoints leave retention and hooks hear of a
	// completion: after so many intervals, then ever more rarely, down to once in longestRest.
	intervalsPerRest = 16
	restGrowth       = 3
	longestRest      = time.Hour

	// In between it makes sure that it is still the owner, and stores how far time has moved.
	intervalsPerCheck = 60
	longestUnchecked  = 5 * time.Minute
)

// idleness decides which periodic cuts need no commit, since the latest checkpoint holds their state.
//
// To the tasks such a cut is as one that was aborted. None hears that it completed, so a sink
// commits nothing on its word, and a later epoch may use its ID again. Its result is the latest
// checkpoint. It has none if time has moved on, since a restore would take that back.
type idleness struct {
	// calm is set by a completed checkpoint, and cleared by whatever the next must clear up.
	calm bool
	// These are the starts of cuts: the latest that was committed with a change, the
	// latest that was committed, and the latest after which storage was asked anything.
	changed, committed, contact time.Time
}

func (i *idleness) completed(c *cut) {
	if !i.calm || c.difference == manifests.Changed {
		i.changed = c.started
	}
	i.calm, i.committed, i.contact = true, c.started, c.started
}

func (i *idleness) checkDue(c *cut, every time.Duration) bool {
	return c.started.Sub(i.contact) >= min(intervalsPerCheck*min(every, longestUnchecked), longestUnchecked)
}

func (i *idleness) spares(c *cut, every time.Duration) bool {
	rest := max(intervalsPerRest*min(every, longestRest), restGrowth*i.committed.Sub(i.changed))
	if !i.calm || !c.periodic || c.started.Sub(i.committed) >= min(rest, longestRest) {
		return false
	}
	return c.difference == manifests.Same || c.difference == manifests.Later && !i.checkDue(c, every)
}

// endUnchanged ends the oldest checkpoints in flight for as long as they need no commit.
// No record may be on its way, or the latest checkpoint could be about to change.
func (m *machine) endUnchanged(now time.Time) {
	for _, c := range slices.Clone(m.cuts) {
		if !c.trigger.IsCheckpoint() {
			continue
		}
		if c.phase != ready {
			return
		}
		if c.difference = c.manifest.Since(m.head.Latest()); !m.idle.spares(c, m.policy.Every) {
			return
		}
		m.registry.Drop(c.trigger.ID)
		m.cuts, m.lastEnded = slices.DeleteFunc(m.cuts, func(other *cut) bool { return other == c }), now
		if m.out.garbage = true; c.difference == manifests.Same {
			result := checkpoint.Result{ID: m.head.Latest().ID, Started: c.started, Duration: now.Sub(c.started), Bytes: c.manifest.Size(), Unchanged: true}
			m.out.results = append(m.out.results, outcome{result: result})
		}
		if m.idle.checkDue(c, m.policy.Every) {
			m.idle.contact, m.out.check = c.started, new(m.head.Link)
		}
	}
}

// checked takes the result of out.check. After a doubt the next cut is committed, which finds out.
func (m *machine) checked(newest bool) { m.idle.calm = m.idle.calm && newest }
