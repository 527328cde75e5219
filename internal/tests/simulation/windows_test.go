package simulation

import (
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

const windowSize, joinReach = 4, 2

// windows is a tumbling count and an interval join. Which records are late depends on how
// the partitions interleave, so as with clocks their model is untimed state beside them.
type windows struct {
	store  *cairn.Store
	counts *window.Windows[string, int64]
	join   *window.IntervalJoin[string, int64, int64]
	// owed counts the records of each open window, by its end, and given has the end of each key's last result.
	owed  *state.Value[state.Scoped[string, int64], int64]
	given *state.Value[string, int64]
	// joinable counts all records that the join has taken, by twice their time plus their side.
	joinable *state.Map[string, int64, int64]

	// What the record in hand has caused.
	late  bool
	pairs int64
}

func openWindows(store *cairn.Store) (*windows, error) {
	w := &windows{store: store}
	side := window.Side[string, int64]{Records: codec.Int64, Late: w.refused}
	var errs [5]error
	w.counts, errs[0] = window.Reduce(store, "tumbling", codec.String, window.Tumbling(windowSize*time.Millisecond), codec.Int64,
		func(a, b int64) int64 { return a + b }, w.result, w.refused)
	w.join, errs[1] = window.NewIntervalJoin(store, "join", codec.String, window.Between(-joinReach*time.Millisecond, joinReach*time.Millisecond),
		side, side, func(window.Joined[string, int64, int64]) error { w.pairs++; return nil })
	w.owed, errs[2] = state.NewValue(store, "owed", state.Namespaced(codec.String, codec.Int64), codec.Int64)
	w.given, errs[3] = state.NewValue(store, "given", codec.String, codec.Int64)
	w.joinable, errs[4] = state.NewMap(store, "joinable", codec.String, codec.Int64, codec.Int64)
	return w, errors.Join(errs[:]...)
}

func (w *windows) refused(record window.Late[string, int64]) error {
	w.late = true
	if watermark, known := state.Watermark(w.store); !known || record.At > watermark {
		return fmt.Errorf("%w: %v is late at %d", errWrongState, record, watermark)
	}
	return nil
}

// add makes up a record of key near the watermark, and gives it to both.
func (w *windows) add(key string, salt int64) error {
	roll := int64(crc32.ChecksumIEEE(fmt.Append(nil, key, salt)))
	watermark, _ := state.Watermark(w.store)
	at := max(0, watermark+roll%8-2)
	if err := w.count(key, at); err != nil {
		return err
	}
	return w.pair(key, at, roll/8%2)
}

func (w *windows) count(key string, at int64) error {
	w.late = false
	if err := w.counts.Add(key, at, 1); err != nil || w.late {
		return err
	}
	place := state.In(key, at-at%windowSize+windowSize)
	owed, _, err := w.owed.Get(place)
	return errors.Join(err, w.owed.Set(place, owed+1))
}

func (w *windows) result(r window.Result[string, int64]) error {
	owed, _, err1 := w.owed.Get(state.In(r.Key, r.End))
	given, _, err2 := w.given.Get(r.Key)
	if err := errors.Join(err1, err2); err != nil {
		return err
	} else if r.Value != owed || r.End <= given {
		return fmt.Errorf("%w: the result %v follows that of %d, want a count of %d", errWrongState, r, given, owed)
	}
	return errors.Join(w.owed.Clear(state.In(r.Key, r.End)), w.given.Set(r.Key, r.End))
}

func (w *windows) pair(key string, at, side int64) error {
	w.late, w.pairs = false, 0
	if err := []func(string, int64, int64) error{w.join.AddLeft, w.join.AddRight}[side](key, at, 0); err != nil || w.late {
		return err
	}
	var partners, equals int64
	for entry, err := range w.joinable.Range(key, state.From(2*(at-joinReach)).Through(2*(at+joinReach)+1)) {
		if err != nil {
			return err
		} else if entry.Key%2 != side {
			partners += entry.Value
		} else if entry.Key/2 == at {
			equals = entry.Value
		}
	}
	if w.pairs != partners {
		return fmt.Errorf("%w: %s at %d made %d pairs, want %d", errWrongState, key, at, w.pairs, partners)
	}
	return w.joinable.Put(key, 2*at+side, equals+1)
}

// advance follows the other timers, and requires every result that is then due.
func (w *windows) advance() error {
	watermark, _ := state.Watermark(w.store)
	if err := errors.Join(w.counts.Advance(watermark), w.join.Advance(watermark)); err != nil {
		return err
	}
	for entry, err := range w.owed.All() {
		if err != nil {
			return err
		} else if entry.Key.Namespace-1 <= watermark {
			return fmt.Errorf("%w: the window %v has no result at %d", errWrongState, entry.Key, watermark)
		}
	}
	return nil
}
