// Pipeline is a job of many tasks. For each UTC day and route it writes the number
// of flights that left, and their median delay.
//
//	flights ──┬──► window ──► file sink
//	          └──► window ──► file sink
//
// Kill it at any moment and run it again with the same -state and -out, at any
// -parallelism: every row appears once.
package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/demo"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

const day = 24 * time.Hour

type route struct{ Origin, Dest string }

// departure is what the windows keep of a flight.
type departure struct {
	Route route `cairn:"-"`
	Line  int   `cairn:"-"`
	Delay int64
}

var routes = codec.Struct[route]()

func main() { demo.Flow(describe) }

func describe(flights *flow.Stream[flightdata.Flight], output demo.Output) {
	left := flights.Filter(func(f flightdata.Flight) bool { return !f.Cancelled })
	departures := flow.Map(left, func(f flightdata.Flight) departure { return departure{route{f.Origin, f.Dest}, f.Line, f.Delay} })
	byRoute := flow.KeyBy(departures, routes, func(d departure) route { return d.Route })
	output(flow.Map(flow.Process(byRoute, "window", openDays), row), "")
}

func openDays(store *cairn.Store, emit func(window.Result[route, []departure]) error) (flow.Stage[route, departure], error) {
	return window.Collect(store, "days", routes, window.Tumbling(day), codec.Struct[departure](), emit,
		func(late window.Late[route, departure]) error {
			at := time.UnixMilli(late.At).UTC()
			if reached, _ := state.ResumeTime(store); time.UnixMilli(reached + 1).Truncate(day).After(at) {
				return fmt.Errorf("line %d, column time: %s comes after a later day; sort the rows by time", late.Value.Line, at.Format(time.RFC3339))
			}
			return fmt.Errorf("line %d, column time: an earlier run has closed the day %s", late.Value.Line, at.Format(time.DateOnly))
		})
}

func row(r window.Result[route, []departure]) []string {
	slices.SortFunc(r.Value, func(a, b departure) int { return cmp.Compare(a.Delay, b.Delay) })
	return []string{
		time.UnixMilli(r.Start).UTC().Format(time.DateOnly), flightdata.TextCell(r.Key.Origin), flightdata.TextCell(r.Key.Dest),
		strconv.Itoa(len(r.Value)), strconv.FormatInt(r.Value[(len(r.Value)-1)/2].Delay, 10),
	}
}
