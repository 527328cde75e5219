package simulation

import (
	"errors"
	"fmt"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

const joinReach = 2

// intervalJoin has an outer left side and an inner right one.
type intervalJoin struct {
	*run
	verdict
	join *window.IntervalJoin[string, int64, int64]
	// taken counts all the records of each side, and lone the left ones that await a partner or a result.
	taken [2]tally
	lone  tally
	// pairs is how many the record in hand has made.
	pairs int64
}

func openIntervalJoin(r *run, store *cairn.Store) (*intervalJoin, error) {
	j := &intervalJoin{run: r}
	side := func(outer bool) window.Side[string, int64] {
		return window.Side[string, int64]{Records: codec.Int64, Late: j.refused, Outer: outer}
	}
	var errs [4]error
	j.join, errs[0] = window.NewIntervalJoin(store, "join", codec.String, window.Between(-millis(joinReach), millis(joinReach)), side(true), side(false), j.result)
	j.taken[0], errs[1] = openTally(store, "left")
	j.taken[1], errs[2] = openTally(store, "right")
	j.lone, errs[3] = openTally(store, "lone")
	return j, errors.Join(errs[:]...)
}

func (j *intervalJoin) add(key string, at, watermark, variety int64) error {
	side := variety % 2
	j.pairs = 0
	add := []func(string, int64, int64) error{j.join.AddLeft, j.join.AddRight}[side]
	if err := j.expect(j.run, verdict{late: at <= watermark}, add, key, at, 0); err != nil || j.late {
		return err
	}
	var partners int64
	for entry, err := range j.taken[1-side].Range(key, state.From(at-joinReach).Through(at+joinReach)) {
		if partners += entry.Value; err != nil {
			return err
		}
	}
	if j.pairs != partners {
		return fmt.Errorf("%w: %s at %d made %d pairs, want %d", errWrongState, key, at, j.pairs, partners)
	}
	err := j.taken[side].add(key, at, 1)
	if err == nil && side == 0 && partners == 0 {
		err = j.lone.add(key, at, 1)
	}
	return err
}

func (j *intervalJoin) result(r window.Joined[string, int64, int64]) error {
	if !r.HasRight {
		j.count("outer result")
		return j.lone.add(r.Key, r.LeftAt, -1)
	}
	j.count("joined pair")
	j.pairs++
	return j.lone.Delete(r.Key, r.LeftAt)
}

func (j *intervalJoin) advance(watermark int64) error {
	if err := j.join.Advance(watermark); err != nil {
		return err
	}
	return j.lone.noneThrough(watermark - joinReach)
}

// tableJoin has an outer stream. A row of 0 is a removal.
type tableJoin struct {
	*run
	verdict
	join *window.TableJoin[string, int64, int64]
	// rows has every change that there has been, and waiting counts the stream's records without a result.
	rows    *state.Map[string, int64, int64]
	waiting tally
}

func openTableJoin(r *run, store *cairn.Store) (*tableJoin, error) {
	j := &tableJoin{run: r}
	// Whether a late change is kept shows in the results.
	late := func(window.Late[string, int64]) error { j.late = true; return nil }
	var errs [3]error
	j.join, errs[0] = window.NewTableJoin(store, "join", codec.String, 0,
		window.Side[string, int64]{Records: codec.Int64, Late: j.refused, Outer: true}, window.Side[string, int64]{Records: codec.Int64, Late: late}, j.result)
	j.rows, errs[1] = state.NewMap(store, "rows", codec.String, codec.Int64, codec.Int64)
	j.waiting, errs[2] = openTally(store, "waiting")
	return j, errors.Join(errs[:]...)
}

func (j *tableJoin) add(key string, at, watermark, variety int64) error {
	want, row := verdict{late: at <= watermark}, variety/2%5
	if variety%2 == 1 {
		return errors.Join(j.expect(j.run, want, j.change, key, at, row), j.rows.Put(key, at, row))
	}
	if err := j.expect(j.run, want, j.join.AddLeft, key, at, 0); err != nil || j.late {
		return err
	}
	return j.waiting.add(key, at, 1)
}

func (j *tableJoin) change(key string, at, row int64) error {
	if row == 0 {
		return j.join.RemoveRight(key, at)
	}
	return j.join.AddRight(key, at, row)
}

func (j *tableJoin) result(r window.Joined[string, int64, int64]) error {
	j.count("table join result")
	var want int64
	for entry, err := range j.rows.Range(r.Key, state.From(int64(0)).Through(r.LeftAt)) {
		if want = entry.Value; err != nil {
			return err
		}
	}
	if r.Right != want || r.HasRight != (want != 0) {
		return fmt.Errorf("%w: the result %+v, want the row %d", errWrongState, r, want)
	}
	return j.waiting.add(r.Key, r.LeftAt, -1)
}

func (j *tableJoin) advance(watermark int64) error {
	if err := j.join.Advance(watermark); err != nil {
		return err
	}
	return j.waiting.noneThrough(watermark)
}
