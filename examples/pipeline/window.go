package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

// window collects the delays of its routes, and writes a row for each when its day ends.
type window struct {
	store   *cairn.Store
	inbox   <-chan message
	aligner aligner
	// watermarks has the latest of each source. The task's own is the lowest.
	watermarks []int64
	out        *csv.Writer

	// delays has a namespace for each day, which is named by its last millisecond. That is when its timer fires.
	delays *state.List[state.Scoped[route, int64], int64]
	timers *state.Timers[route]
}

func endOfDay(t time.Time) int64 { return t.Truncate(24*time.Hour).AddDate(0, 0, 1).UnixMilli() - 1 }

func newWindow(store *cairn.Store, inbox <-chan message, sources int, out io.Writer) (w *window, err error) {
	w = &window{
		store: store, inbox: inbox, aligner: aligner{open: sources},
		watermarks: slices.Repeat([]int64{math.MinInt64}, sources), out: csv.NewWriter(out),
	}
	if w.delays, err = state.NewList(store, "delays", state.Namespaced(routeCodec, codec.Int64), codec.Int64); err != nil {
		return nil, err
	}
	w.timers, err = state.NewEventTimers(store, "day-ends", routeCodec)
	return w, err
}

func (w *window) run(ctx context.Context) (err error) {
	for err == nil && w.aligner.open > 0 {
		select {
		case m := <-w.inbox:
			err = w.receive(m)
		case <-w.store.Due(): // for a task that is no source: upkeep, or a failure
			_, err = w.store.RunDue()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return err
	}
	return w.store.Finish(ctx)
}

func (w *window) receive(m message) error {
	switch {
	case m.flight != nil:
		return w.add(m.flight)
	case m.watermark != nil:
		w.watermarks[m.from] = *m.watermark
		return w.timers.Advance(slices.Min(w.watermarks), w.closeDay)
	case m.barrier != nil:
		w.aligner.add(m.barrier)
	case m.end:
		w.aligner.open--
	}
	return w.aligner.cutIfAligned(w.store.Cut)
}

func (w *window) add(flight *flightdata.Flight) error {
	key, day := routeOf(flight), endOfDay(flight.Time)
	if closed, known := state.Watermark(w.store); known && day <= closed {
		return fmt.Errorf("line %d, column time: an earlier run has closed the day %s", flight.Line, flight.Time.Format(time.DateOnly))
	}
	if err := w.delays.Append(state.In(key, day), flight.Delay); err != nil {
		return err
	}
	return w.timers.Set(key, day)
}

func (w *window) closeDay(key route, day int64) error {
	delays, err := w.delays.Get(state.In(key, day))
	if err != nil {
		return err
	}
	slices.Sort(delays)
	// WriteAll flushes, so the row is with the sink before the next cut.
	if err := w.out.WriteAll([][]string{{
		time.UnixMilli(day).UTC().Format(time.DateOnly), flightdata.TextCell(key.First), flightdata.TextCell(key.Second),
		strconv.Itoa(len(delays)), strconv.FormatInt(delays[(len(delays)-1)/2], 10),
	}}); err != nil {
		return err
	}
	return w.delays.Clear(state.In(key, day))
}
