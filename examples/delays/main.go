// Delays is a job with a sliding window and an interval join. It writes two directories under -out:
//
//   - windows: for each hour and destination, the flights of the three hours before, and their total delay.
//   - alternatives: each flight that was two hours late or more, with each flight on its route in the three hours after it.
//
// Kill it at any moment and run it again with the same -state and -out, at any
// -parallelism: every row appears once.
package main

import (
	"fmt"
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

const (
	span = 3 * time.Hour
	// longDelay is in minutes.
	longDelay = 120
)

type (
	flight = flightdata.Flight
	route  struct{ Origin, Dest string }
	total  struct{ Flights, Delay int64 }
)

var routes = codec.Struct[route]()

func main() { demo.Flow(describe) }

func describe(flights *flow.Stream[flight], output demo.Output) {
	left := flights.Filter(func(f flight) bool { return !f.Cancelled })

	byDest := flow.KeyBy(left, codec.String, func(f flight) string { return f.Dest })
	output(flow.Map(flow.Process(byDest, "windows", openWindows), windowRow), "windows")

	delayed := left.Filter(func(f flight) bool { return f.Delay >= longDelay })
	routeOf := func(f flight) route { return route{f.Origin, f.Dest} }
	pairs := flow.Join(flow.KeyBy(delayed, routes, routeOf), flow.KeyBy(left, routes, routeOf), "alternatives", openAlternatives)
	output(flow.Map(pairs, alternativeRow), "alternatives")
}

func openWindows(store *cairn.Store, emit func(window.Result[string, total]) error) (flow.Stage[string, flight], error) {
	sum := state.Aggregator[flight, total, total]{
		Add:    func(t total, f flight) total { return total{t.Flights + 1, t.Delay + f.Delay} },
		Merge:  func(a, b total) total { return total{a.Flights + b.Flights, a.Delay + b.Delay} },
		Result: func(t total) total { return t },
	}
	return window.Aggregate(store, "totals", codec.String, window.Sliding(span, time.Hour), codec.Struct[total](), sum, emit, refuse)
}

func openAlternatives(store *cairn.Store, emit func(window.Joined[route, flight, flight]) error) (flow.JoinStage[route, flight, flight], error) {
	side := window.Side[route, flight]{Records: codec.Struct[flight](), Late: refuse[route]}
	return window.NewIntervalJoin(store, "pairs", routes, window.Between(time.Millisecond, span), side, side, emit)
}

// refuse ends the run at a late flight, since the rows that it belongs in are final.
func refuse[K any](late window.Late[K, flight]) error {
	return fmt.Errorf("line %d, column time: %s comes after a later row, or after the end of an earlier run; sort the rows by time",
		late.Value.Line, timeCell(late.At))
}

func windowRow(r window.Result[string, total]) []string {
	return []string{timeCell(r.End), flightdata.TextCell(r.Key), strconv.FormatInt(r.Value.Flights, 10), strconv.FormatInt(r.Value.Delay, 10)}
}

func alternativeRow(j window.Joined[route, flight, flight]) []string {
	text := flightdata.TextCell
	return []string{timeCell(j.LeftAt), text(j.Left.Tail), text(j.Key.Origin), text(j.Key.Dest), timeCell(j.RightAt), text(j.Right.Tail)}
}

func timeCell(at int64) string { return time.UnixMilli(at).UTC().Format(time.RFC3339) }
