package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

// splits is the number of parts of the input, which stand in for a log's
// partitions: row i belongs to split i mod splits. It must not change between runs.
const splits = 8

// split is a position: how many rows of one part are done.
type split struct{ Index, Done int64 }

// source reads the whole input, and sends on the rows of its own splits.
type source struct {
	store    *cairn.Store
	input    string
	out      sender
	limiter  *rate.Limiter
	progress *demo.Progress

	// positions is the stored copy of own. Cairn deals its elements out anew when the parallelism changes.
	positions *state.OperatorList[split]
	own       []split
}

func (s *source) restore() (err error) {
	if s.positions, err = state.NewSplitList(s.store, "positions", codec.JSON[split]()); err != nil {
		return err
	}
	if s.own, err = s.positions.Get(); err != nil {
		return err
	}
	if info := s.store.Info(); info.Restored == nil {
		for i := info.Task.Index; i < splits; i += info.Parallelism {
			s.own = append(s.own, split{Index: int64(i)})
		}
	}
	for _, split := range s.own {
		s.progress.Rows.Add(split.Done)
	}
	return nil
}

func (s *source) run(ctx context.Context) error {
	var rows int64
	var today int64 = math.MinInt64 // the last millisecond of the day being read
	for flight, err := range flightdata.Read(s.input) {
		if err != nil {
			return err
		}
		switch day := endOfDay(flight.Time); {
		case day < today:
			return fmt.Errorf("%s: line %d, column time: %s comes after a later day; sort the rows by time",
				flightdata.Name(s.input), flight.Line, flight.Time.Format(time.RFC3339))
		case day > today:
			if err := s.out.broadcast(ctx, message{watermark: new(today)}); err != nil {
				return err
			}
			today = day
		}
		if err := s.emit(ctx, rows, &flight); err != nil {
			return err
		}
		rows++
		if err := s.runDue(ctx); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(s.own, func(p split) bool { return (p.Done-1)*splits+p.Index >= rows }) {
		return fmt.Errorf("%s has %d rows, but the state is past that: it was made from another input", flightdata.Name(s.input), rows)
	}

	if err := s.positions.Set(s.own); err != nil {
		return err
	}
	if err := s.store.Finish(ctx); err != nil {
		return err
	}
	if err := s.out.broadcast(ctx, message{watermark: &today}); err != nil {
		return err
	}
	return s.out.broadcast(ctx, message{end: true})
}

// emit sends a row on, if it is the next of one of the task's splits.
func (s *source) emit(ctx context.Context, row int64, flight *flightdata.Flight) error {
	i := slices.Index(s.own, split{Index: row % splits, Done: row / splits})
	if i < 0 {
		return nil
	}
	if err := s.limiter.Wait(ctx); err != nil {
		return err
	}
	s.own[i].Done++
	s.progress.Rows.Inc()
	if flight.Cancelled {
		return nil
	}
	return s.out.sendFlight(ctx, flight)
}

// runDue takes the cuts that the job has asked for, and sends their barriers before any further row.
func (s *source) runDue(ctx context.Context) error {
	select {
	case <-s.store.Due():
	default:
		return ctx.Err()
	}
	if err := s.positions.Set(s.own); err != nil {
		return err
	}
	triggers, err := s.store.RunDue()
	if err != nil {
		return err
	}
	for _, trigger := range triggers {
		if err := s.out.sendBarrier(ctx, trigger); err != nil {
			return err
		}
	}
	return nil
}
