package flow

import (
	"cmp"
	"math"
	"slices"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/state"
)

// A sink keeps its output in the task's state until it is committed. These bound how much.
const (
	// roundBytes of output make the reader take fewer records for a round.
	roundBytes = 1 << 20
	// cutBytes since the last cut bring on a checkpoint.
	cutBytes = 8 << 20
	// heldBytes that wait for their commit hold the reader back.
	heldBytes = 32 << 20
)

// backlogged may be called by any goroutine. A commit raises the store's Due.
func backlogged(store *cairn.Store) bool { return rawstate.Of(store).Output().Held.Load() > heldBytes }

// task is what the reader and the workers have in common. It belongs to one goroutine (duty 2).
type task struct {
	run      *Run
	store    *cairn.Store
	raw      *rawstate.Store
	outboxes []func(overflow bool) error
	// savers bring the store up to date.
	savers []func() error

	round *round
	// watermark has been reached: every timer up to it has fired. resumeAt is the last one before the end of the input.
	watermark, resumeAt int64
	// stamp is for the records that the task puts out now.
	stamp stamp
	// uncut is the output since the last cut, as of the end of the last round.
	uncut int
}

// newTask restores the lowest watermark of the operator's tasks. They differ only if timers had paused.
func newTask(run *Run, store *cairn.Store) (*task, error) {
	list, err := state.NewUnionList(store, "cairn.flow/watermark", codec.Int64)
	if err != nil {
		return nil, err
	}
	t := &task{run: run, store: store, watermark: math.MinInt64, resumeAt: math.MinInt64, raw: rawstate.Of(store)}
	t.savers = append(t.savers, func() error { return list.Set([]int64{t.resumeAt}) })
	stored, err := list.Get()
	if len(stored) > 0 {
		t.raise(slices.Min(stored))
	}
	return t, err
}

func (t *task) raise(watermark int64) {
	if t.watermark = max(t.watermark, watermark); t.watermark != state.EndOfInput {
		t.resumeAt = t.watermark
	}
}

// save comes before each cut (duty 4).
func (t *task) save() (err error) {
	for _, save := range t.savers {
		err = cmp.Or(err, save())
	}
	return err
}

// endRound sends the round on. Its barriers thereby come before any further record (duty 6).
func (t *task) endRound() error {
	for _, send := range t.outboxes {
		if err := send(false); err != nil {
			return err
		}
	}
	uncut := t.raw.Output().Uncut
	if uncut-t.uncut > roundBytes {
		t.round.heavy.Store(true)
	}
	if t.uncut < cutBytes && uncut >= cutBytes {
		_, _ = t.run.job.Checkpoint() // it is refused only if other cuts are on their way, or the job has ended
	}
	if t.uncut = uncut; t.round.holders.Add(-1) == 0 {
		t.run.free <- t.round
	}
	return nil
}

// finish follows the last round (duty 12).
func (t *task) finish() error {
	if err := t.save(); err != nil {
		return err
	}
	return t.store.Finish(t.run.ctx)
}
