package twophase

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/ref"
)

// maxWriters is above any parallelism, and bounds what a forged report can allocate.
const maxWriters = 1 << 16

// Committer is one attempt of the committer. It has no state to checkpoint.
//
// It works in rounds. Its driver calls Begin; sends Request to the writers that
// are Missing, and passes their reports to Receive; then commits what Next
// returns and calls Done, until the round is Settled.
type Committer struct {
	Epoch ref.Epoch
	// Covered says that a completed checkpoint includes every instant with a lower
	// number, and Committed that every such instant is committed.
	Covered, Committed ref.CheckpointID
	// Round is what Covered was when the latest round began.
	Round ref.CheckpointID
	// Stream, and the length of Heard, come with the first report.
	Stream string
	// Heard says which writers have reported in this round.
	Heard []bool
	// Batches are those of this round that are still to be committed.
	Batches []Batch
}

// Commit is all the output of one instant.
type Commit struct {
	Instant Instant
	// Attempts are those whose output it holds, in rising order. A savepoint may
	// hold the same instant with the output of an attempt that later failed.
	Attempts []uint64
	Results  [][]byte
}

// NewCommitter starts in its first round. restored is nil if the job started empty.
func NewCommitter(epoch ref.Epoch, restored *ref.CheckpointID) Committer {
	c := Committer{Epoch: epoch, Covered: 1}
	if restored != nil {
		c.Completed(*restored)
	}
	c.Round = c.Covered
	return c
}

// Clone returns an independent copy.
func (c Committer) Clone() Committer {
	c.Heard, c.Batches = slices.Clone(c.Heard), slices.Clone(c.Batches)
	return c
}

// Completed takes the news of a completed checkpoint, in any order.
func (c *Committer) Completed(id ref.CheckpointID) { c.Covered = max(c.Covered, id+1) }

// Begin starts a new round, if the last one is settled and a checkpoint has completed since it began.
func (c *Committer) Begin() {
	if c.Settled() && c.Round < c.Covered {
		c.Round = c.Covered
		clear(c.Heard)
	}
}

// Request returns what to ask a writer. Once the round is settled it lets the writer drop the round's batches.
func (c *Committer) Request() Request {
	return Request{Epoch: c.Epoch, Covered: c.Round, Committed: c.Committed}
}

// Missing returns the writers that have yet to report. At first that is writer 0, who knows their number.
func (c *Committer) Missing() (writers []int) {
	if c.Heard == nil {
		return []int{0}
	}
	for i, heard := range c.Heard {
		if !heard {
			writers = append(writers, i)
		}
	}
	return writers
}

func (c *Committer) collected() bool { return c.Heard != nil && !slices.Contains(c.Heard, false) }

// Receive takes a report. It ignores one that is repeated, or of another round or epoch.
func (c *Committer) Receive(r Report) error {
	if r.Epoch != c.Epoch || r.Covered != c.Round {
		return nil
	}
	if r.Writer < 0 || r.Writer >= r.Writers || r.Writers > maxWriters {
		return fmt.Errorf("a report is from writer %d of %d", r.Writer, r.Writers)
	}
	if c.Heard == nil {
		c.Stream, c.Heard = r.Stream, make([]bool, r.Writers)
	}
	if r.Stream != c.Stream || r.Writers != len(c.Heard) {
		return fmt.Errorf("writer %d belongs to another operator than the writers before it", r.Writer)
	}
	if c.Heard[r.Writer] {
		return nil
	}
	c.Heard[r.Writer], c.Committed = true, max(c.Committed, r.Held.Committed)
	c.Batches = append(c.Batches, r.Held.Batches...)
	if c.collected() {
		slices.SortStableFunc(c.Batches, func(a, b Batch) int {
			return cmp.Or(cmp.Compare(a.Instant.Number, b.Instant.Number), cmp.Compare(a.Attempt, b.Attempt))
		})
		c.advance()
	}
	return nil
}

// Next returns the commit that is due, if there is one. It stays the same until Done.
func (c *Committer) Next() (Commit, bool) {
	if !c.collected() || len(c.Batches) == 0 {
		return Commit{}, false
	}
	commit := Commit{Instant: c.Batches[0].Instant}
	for _, b := range c.Batches {
		if b.Instant.Number != commit.Instant.Number {
			break
		}
		commit.Attempts, commit.Results = append(commit.Attempts, b.Attempt), append(commit.Results, b.Results...)
	}
	return commit, true
}

// Done records that the target has the commit that Next returned.
func (c *Committer) Done(instant Instant) {
	c.Committed = max(c.Committed, instant.Number+1)
	c.advance()
}

func (c *Committer) advance() {
	if c.Batches = between(c.Batches, c.Committed, c.Round); len(c.Batches) == 0 {
		c.Committed = max(c.Committed, c.Round)
	}
}

// Settled reports whether all of the round's output is committed.
func (c *Committer) Settled() bool { return c.collected() && len(c.Batches) == 0 }

// Horizon returns the first instant that the round does not cover. Once the round
// is settled, no output of a lower epoch, or of this epoch and a lower number, is
// pending in any checkpoint of the lineage: what is not committed is dead.
func (c *Committer) Horizon() Instant {
	return Instant{Stream: c.Stream, Epoch: c.Epoch, Number: c.Round}
}
