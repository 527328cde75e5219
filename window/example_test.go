package window_test

import (
	"context"
	"fmt"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

const minute = 60_000

func printLate[V any](late window.Late[string, V]) error {
	_, err := fmt.Println("too late:", late.Key, late.Value)
	return err
}

func ExampleWindows() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()

	shape := window.Tumbling(time.Hour).AllowLateness(10 * time.Minute)
	sales, err := window.Reduce(store, "sales", codec.String, shape, codec.Int, sum,
		func(r window.Result[string, int]) error {
			_, err := fmt.Println(r.Key, r.Value, "update:", len(r.Replaces) > 0)
			return err
		}, printLate)
	check(err)

	check(sales.Add("tea", 20*minute, 3))
	check(sales.Advance(60 * minute))     // tea 3 update: false
	check(sales.Add("tea", 50*minute, 4)) // tea 7 update: true
	check(sales.Advance(70 * minute))     // the window closes
	check(sales.Add("tea", 55*minute, 5)) // too late: tea 5
	// Output:
	// tea 3 update: false
	// tea 7 update: true
	// too late: tea 5
}

func ExampleAggregate() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()
	report := func(r window.Result[string, float64]) error {
		_, err := fmt.Println(r.Key, "until minute", r.End/minute, r.Value)
		return err
	}

	type total struct{ Sum, Count float64 }
	mean := state.Aggregator[float64, total, float64]{
		Add:    func(t total, x float64) total { return total{t.Sum + x, t.Count + 1} },
		Merge:  func(a, b total) total { return total{a.Sum + b.Sum, a.Count + b.Count} },
		Result: func(t total) float64 { return t.Sum / t.Count },
	}
	means, err := window.Aggregate(store, "means", codec.String, window.Sliding(time.Hour, 30*time.Minute),
		codec.Struct[total](), mean, report, printLate)
	check(err)

	check(means.Add("cellar", 10*minute, 12))
	check(means.Add("cellar", 40*minute, 14))
	check(means.Advance(state.EndOfInput))
	// Output:
	// cellar until minute 30 12
	// cellar until minute 60 13
	// cellar until minute 90 14
}

func ExampleCollect() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()
	report := func(r window.Result[string, []string]) error {
		_, err := fmt.Println(r.Key, r.Value)
		return err
	}

	visits, err := window.Collect(store, "visits", codec.String, window.Sessions(30*time.Minute), codec.String, report, printLate)
	check(err)

	check(visits.Add("ana", 0, "home"))
	check(visits.Add("ana", 20*minute, "cart"))
	check(visits.Add("ana", 90*minute, "help"))
	check(visits.Advance(state.EndOfInput))
	// Output:
	// ana [home cart]
	// ana [help]
}

func ExampleIntervalJoin() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()

	paid, err := window.NewIntervalJoin(store, "paid", codec.String, window.Between(0, time.Hour),
		window.Side[string, string]{Records: codec.String, Late: printLate[string], Outer: true}, // orders
		window.Side[string, int]{Records: codec.Int, Late: printLate[int]},                       // payments
		func(j window.Joined[string, string, int]) error {
			_, err := fmt.Println(j.Left, "paid:", j.HasRight)
			return err
		})
	check(err)

	check(paid.AddLeft("order-1", 0, "kettle"))
	check(paid.AddLeft("order-2", 0, "teapot"))
	check(paid.AddRight("order-1", 5*minute, 30))
	check(paid.Advance(61 * minute))
	// Output:
	// kettle paid: true
	// teapot paid: false
}

func ExampleTableJoin() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()

	amounts := window.Side[string, float64]{Records: codec.Float64, Late: printLate[float64]}
	dollars, err := window.NewTableJoin(store, "dollars", codec.String, 0, amounts, amounts,
		func(j window.Joined[string, float64, float64]) error {
			_, err := fmt.Println(j.Left * j.Right)
			return err
		})
	check(err)

	check(dollars.AddLeft("EUR", 5*minute, 100))   // a payment
	check(dollars.AddRight("EUR", 0, 1.25))        // the rate at its time, which arrives after it
	check(dollars.AddRight("EUR", 10*minute, 1.5)) // a later rate
	check(dollars.Advance(10 * minute))
	// Output: 125
}

// Deduplication needs no window: a TTL forgets each ID.
func Example_deduplication() {
	store := must(cairn.Open(context.Background(), inMemory()))
	defer store.Close()

	seen, err := state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: time.Hour, EventTime: true})
	check(err)
	isNew := func(id string, at int64) (bool, error) {
		state.SetRecordTime(store, at) // flow and the Kafka runner do this for you
		if _, repeat, err := seen.Get(id); repeat || err != nil {
			return false, err
		}
		return true, seen.Set(id, true)
	}

	for _, at := range []int64{0, 59 * minute, 60 * minute} {
		check(state.AdvanceWatermark(store, at))
		fmt.Println(must(isNew("order-1", at)))
	}
	// Output:
	// true
	// false
	// true
}
