package window

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/state"
)

// TableJoin joins each record of a stream, the left side, with the row that its
// key had in a table at the record's time, the right side. A record waits until
// the watermark less the lateness has reached it, so the result does not depend on
// which side arrived first. Of a key's older rows only the latest is kept.
//
// A record that lies at or before the watermark less the lateness is late, and joins
// nothing. A change of the table that does is late too, but is kept for the
// records that follow, unless a newer change has outdated it. For that a removal
// is remembered for a day beyond the lateness, as Kafka by default keeps a tombstone.
// The lateness cannot change under one name.
type TableJoin[K, L, R any] struct {
	operator[K]
	stream  Side[K, L]
	table   Side[K, R]
	emit    func(Joined[K, L, R]) error
	waiting *buffer[K, L]
	// rows and removals are a key's history, by time. They never have the same time.
	rows     *state.Map[K, int64, R]
	removals *state.Map[K, int64, bool]
	// expiries end removals. The end of an input leaves them be, or the next day's records would be late.
	expiries *state.Timers[K]
}

const removalLife = int64(24 * time.Hour / time.Millisecond)

// NewTableJoin declares a [TableJoin]. Only the stream may be outer.
func NewTableJoin[K, L, R any](store state.Handle, name string, keys codec.Codec[K], lateness time.Duration,
	stream Side[K, L], table Side[K, R], emit func(Joined[K, L, R]) error,
) (*TableJoin[K, L, R], error) {
	j := &TableJoin[K, L, R]{operator: newOperator[K](store, name, lateness), stream: stream, table: table, emit: emit}
	j.fire = j.settle
	err := checkDurations(lateness)
	switch {
	case err != nil:
	case emit == nil || stream.Late == nil || table.Late == nil:
		err = errNoCallback
	case table.Outer:
		err = errors.New("a table cannot be an outer side")
	default:
		err = j.declare(keys, fmt.Sprintf("a join with a table, with %v of lateness", lateness))
	}
	if err == nil {
		var err1, err2, err3, err4 error
		j.waiting, err1 = newBuffer(&j.operator, "waiting", keys, stream.Records)
		j.rows, err2 = state.NewMap(store, j.part("rows"), keys, codec.Int64, table.Records)
		j.removals, err3 = state.NewMap(store, j.part("removals"), keys, codec.Int64, codec.Bool)
		j.expiries, err4 = state.NewEventTimers(store, j.part("expiries"), keys)
		err = cmp.Or(err1, err2, err3, err4)
	}
	if err != nil {
		return nil, j.fail(err)
	}
	return j, nil
}

// AddLeft adds a record of the stream.
func (j *TableJoin[K, L, R]) AddLeft(key K, at int64, record L) error {
	return j.apply(key, at, func(now int64) error {
		if at < now-j.lateness {
			return report(&j.operator, j.stream.Late, Late[K, L]{Key: key, At: at, Value: record})
		}
		if _, err := j.waiting.append(key, at, record); err != nil {
			return err
		}
		return j.settleLater(key, at)
	})
}

// AddRight makes row that of key from the given time on. Of two changes at one time, the later call stands.
func (j *TableJoin[K, L, R]) AddRight(key K, at int64, row R) error {
	return j.change(key, at, row, func() error {
		if err := j.rows.Put(key, at, row); err != nil {
			return err
		}
		return j.removals.Delete(key, at)
	})
}

// RemoveRight leaves key without a row from the given time on. If that is late, the callback gets a zero row.
func (j *TableJoin[K, L, R]) RemoveRight(key K, at int64) error {
	var none R
	return j.change(key, at, none, func() error {
		return cmp.Or(j.removals.Put(key, at, true), j.rows.Delete(key, at), j.expiries.Set(key, at+j.lateness+removalLife))
	})
}

func (j *TableJoin[K, L, R]) change(key K, at int64, row R, write func() error) error {
	return j.apply(key, at, func(now int64) error {
		if err := write(); err != nil {
			return err
		}
		if at >= now-j.lateness {
			return j.settleLater(key, at)
		}
		if err := j.forgetOutdated(key, now); err != nil {
			return err
		}
		return report(&j.operator, j.table.Late, Late[K, R]{key, at, row, true})
	})
}

// forgetOutdated follows a late change. If firing was interrupted, a record may still need an older row, so it leaves them to a timer.
func (j *TableJoin[K, L, R]) forgetOutdated(key K, now int64) error {
	horizon := now - j.lateness
	oldest, waits, err1 := first(j.waiting.All(key))
	unfired, err2 := j.unfired(key)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	if unfired < now || waits && oldest.Key.First < horizon {
		return j.settleLater(key, horizon-1)
	}
	return j.forget(key, horizon-1)
}

func (j *TableJoin[K, L, R]) settleLater(key K, at int64) error {
	return j.timers.Set(state.In(key, int64(0)), at+j.lateness)
}

// Advance says that no more records are expected at or before the watermark, and joins those
// that are then due, in order of time. At the end of the input, advance to [state.EndOfInput].
func (j *TableJoin[K, L, R]) Advance(watermark int64) error {
	if err := j.operator.Advance(watermark); err != nil || watermark >= cohort.EndOfTime {
		return err
	}
	return j.fail(j.expiries.Advance(watermark, func(key K, due int64) error {
		at := due - j.lateness - removalLife
		return cmp.Or(j.forget(key, at), j.removals.Delete(key, at)) // the timer of a late removal may be yet to come
	}))
}

// settle joins the records of an instant whose row is final, and deletes the rows before that one.
func (j *TableJoin[K, L, R]) settle(timer state.Scoped[K, int64], due int64) error {
	key, at := timer.Key, due-j.lateness
	for record, err := range j.waiting.Range(key, during(at, at)) {
		if err != nil {
			return err
		}
		row, found, err := j.rowAt(key, at) // read anew, as each result is the user's to keep
		if err == nil && (found || j.stream.Outer) {
			err = j.emit(Joined[K, L, R]{key, record.Value, row.Value, at, row.Key, true, found})
		}
		if err = cmp.Or(err, j.waiting.Delete(key, record.Key)); err != nil {
			return err
		}
	}
	return j.forget(key, at)
}

// forget deletes a key's rows through a time, but for the one that it has then.
func (j *TableJoin[K, L, R]) forget(key K, at int64) error {
	switch row, found, err := j.rowAt(key, at); {
	case err != nil:
		return err
	case found:
		return j.rows.DeleteRange(key, state.Below(row.Key))
	default:
		return j.rows.DeleteRange(key, state.Through(at))
	}
}

// rowAt returns the row that a key has at a time.
func (j *TableJoin[K, L, R]) rowAt(key K, at int64) (_ state.Entry[int64, R], found bool, err error) {
	row, found, err1 := first(j.rows.Range(key, state.Through(at).Backward()))
	removal, removed, err2 := first(j.removals.Range(key, state.Through(at).Backward()))
	if err := cmp.Or(err1, err2); err != nil || removed && removal.Key > row.Key {
		return state.Entry[int64, R]{}, false, err
	}
	return row, found, nil
}
