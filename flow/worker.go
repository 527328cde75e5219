package flow

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cairn-state/cairn/state"
)

// burstTimers is how many timers fire in a row before a checkpoint may interrupt them.
const burstTimers = 10_000

var errPaused = errors.New("timers have paused for a checkpoint")

// worker is a task of a stage.
type worker[K, T any] struct {
	*task
	senders int
	inboxes [roundsInFlight]chan batch[K, T]
	stage   advancer
	add     func(key K, at int64, record T) error
	ticker  Ticker

	// current is the item that the stage is adding, and firing says that it is advancing timers.
	current *item[K, T]
	firing  bool
	// fired counts the timers of this burst, and paused puts the rest off until the next round.
	fired  int
	paused bool
	// barriers counts those that the task has passed.
	barriers int64

	batches []batch[K, T]
	merged  []item[K, T]
}

func (w *worker[K, T]) work() (err error) {
	defer func() {
		if err = cmp.Or(panicked(recover()), err); err != nil && w.current != nil {
			err = blame(w.current.record, w.current.at, err)
		}
	}()
	w.ticker, _ = w.stage.(Ticker)
	state.BetweenTimers(w.store, w.betweenTimers)
	for n := 0; ; n++ {
		w.round = w.run.rounds[n%len(w.run.rounds)]
		if err := w.workRound(); err != nil {
			return err
		}
		last := w.round.last
		if err := w.endRound(); err != nil {
			return err
		}
		if last {
			return w.finish()
		}
	}
}

func (w *worker[K, T]) workRound() error {
	watermark, err := w.receive()
	if err != nil {
		return err
	}
	if err := w.process(w.merge(), min(watermark, w.round.reached)); err != nil {
		return err
	}
	if err := w.advance(watermark); err != nil {
		return err
	}
	if w.ticker != nil && !w.paused && w.watermark != state.EndOfInput {
		if err := w.fire(w.ticker.Tick, w.run.now().UnixMilli()); err != nil {
			return err
		}
	}
	// Every input has ended the round, so its barriers are aligned (duty 7).
	for _, trigger := range w.round.triggers {
		if err := w.save(); err != nil {
			return err
		}
		if err := w.store.Cut(trigger); err != nil && w.store.Err() != nil { // or else only the checkpoint has failed (duty 10)
			return err
		}
		w.barriers++
	}
	if w.paused {
		w.paused = false
		w.round.behind.Store(true)
		w.run.wake.Raise()
	}
	return nil
}

// receive waits for the round's batch from every sender, and returns the lowest of their watermarks.
func (w *worker[K, T]) receive() (watermark int64, err error) {
	watermark, w.batches = math.MaxInt64, w.batches[:0]
	for err == nil && len(w.batches) < w.senders {
		select {
		case b := <-w.inboxes[w.round.slot]:
			if b.overflow {
				err = w.process(b.items, w.watermark)
			} else {
				watermark, w.batches = min(watermark, b.watermark), append(w.batches, b)
			}
		case <-w.store.Due(): // upkeep, a failure, a commit, or a processing-time timer (duty 5)
			_, err = w.store.RunDue()
			w.run.wake.Raise()
		case <-w.run.ctx.Done():
			err = w.run.ctx.Err()
		}
	}
	return watermark, err
}

// merge returns the round's items in the reader's order.
func (w *worker[K, T]) merge() []item[K, T] {
	items := w.batches[0].items
	if len(w.batches) > 1 {
		slices.SortFunc(w.batches, func(a, b batch[K, T]) int { return a.from - b.from })
		items = w.merged[:0]
		for _, b := range w.batches {
			items = append(items, b.items...)
			clear(b.items)
		}
		w.merged = items
	}
	// Even one sender's are out of order if it has several sets of timers.
	order := func(a, b item[K, T]) int {
		return cmp.Or(cmp.Compare(a.watermark, b.watermark), cmp.Compare(a.serial, b.serial))
	}
	if !slices.IsSortedFunc(items, order) {
		slices.SortStableFunc(items, order)
	}
	return items
}

// process adds each item under its own watermark, or under limit if a sender has got no further than that.
func (w *worker[K, T]) process(items []item[K, T], limit int64) error {
	for i := range items {
		it := &items[i]
		if err := w.advance(min(it.watermark, limit)); err != nil {
			return err
		}
		w.current, w.stamp = it, it.stamp
		state.SetRecordTime(w.store, it.at)
		if err := w.add(it.key, it.at, it.record); err != nil {
			return err // so no cut captures half a record (duty 20)
		}
		w.current = nil
	}
	clear(items)
	return nil
}

// advance is tried again during a pause, so that the store learns which records are late by then.
func (w *worker[K, T]) advance(watermark int64) error {
	if watermark <= w.watermark {
		return nil
	}
	if err := w.fire(w.stage.Advance, watermark); err != nil || w.paused {
		return err
	}
	w.raise(watermark)
	return state.AdvanceWatermark(w.store, watermark) // for a TTL in a stage that has no timers
}

func (w *worker[K, T]) fire(timers func(to int64) error, to int64) error {
	w.firing, w.paused = true, false
	state.SetRecordTime(w.store, math.MinInt64)
	err := timers(to)
	if w.firing = false; !w.paused {
		w.fired = 0
	}
	if err == nil || errors.Is(err, errPaused) {
		return nil
	}
	return fmt.Errorf("firing timers: %w", err)
}

// betweenTimers ends a long burst if a barrier waits behind it, or its output piles up. The
// task then holds its watermark back, takes the records up to the barrier, cuts, and goes on firing.
func (w *worker[K, T]) betweenTimers() error {
	if !w.firing {
		return nil
	}
	uncut := w.raw.Output().Uncut
	if w.fired++; uncut-w.uncut >= cutBytes {
		w.fired = burstTimers // few timers with that much output are a burst too
	}
	if w.fired < burstTimers {
		return w.run.ctx.Err()
	}
	if w.paused = w.paused || w.barriers < w.run.barriers.Load() || uncut >= cutBytes || backlogged(w.store); w.paused {
		return errPaused
	}
	return w.run.ctx.Err()
}

// stampOutput prepares for a record that the stage emits.
func (w *worker[K, T]) stampOutput() error {
	if w.current != nil {
		return nil // process has stamped it
	}
	if !w.firing {
		return errors.New("a stage may emit only while it adds a record or fires timers")
	}
	// A timer that goes by the clock, or was set in the past, gets the earliest time that is not late.
	at := max(w.raw.RecordTime(), w.watermark+1)
	w.stamp = stamp{at: at, watermark: at - 1, serial: math.MaxUint64} // after all records from before its timer
	return nil
}
