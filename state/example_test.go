package state_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func openInMemory() *cairn.Store {
	store, err := cairn.Open(context.Background(), cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()})
	check(err)
	return store
}

func ExampleValue() {
	store := openInMemory()
	defer store.Close()

	type Profile struct {
		Visits   int64
		LastPage string
	}
	profiles, err := state.NewValue(store, "profiles", codec.String, codec.Struct[Profile]())
	check(err)
	profile, _, err := profiles.Get("ana")
	check(err)
	check(profiles.Set("ana", Profile{Visits: profile.Visits + 1, LastPage: "/cart"}))

	for entry, err := range profiles.All() {
		check(err)
		fmt.Println(entry.Key, entry.Value)
	}
	// Output: ana {1 /cart}
}

func ExampleList() {
	store := openInMemory()
	defer store.Close()

	pages, err := state.NewList(store, "pages", codec.String, codec.String)
	check(err)
	check(pages.Append("ana", "home", "cart"))
	fmt.Println(pages.Get("ana"))
	// Output: [home cart] <nil>
}

func ExampleMap() {
	store := openInMemory()
	defer store.Close()

	prices, err := state.NewMap(store, "prices", codec.String, codec.Int64, codec.Float64)
	check(err)
	check(prices.Put("EUR", 900, 1.08))
	check(prices.Put("EUR", 930, 1.09))
	check(prices.Put("EUR", 1000, 1.07))

	// The last price at or before 945.
	for entry, err := range prices.Range("EUR", state.Through[int64](945).Backward()) {
		check(err)
		fmt.Println(entry.Key, entry.Value)
		break
	}
	// Output: 930 1.09
}

func ExampleReducing() {
	store := openInMemory()
	defer store.Close()

	highest, err := state.NewReducing(store, "highest", codec.String, codec.Int, func(a, b int) int { return max(a, b) })
	check(err)
	check(highest.Add("JFK", 12))
	check(highest.Add("JFK", 7))
	fmt.Println(highest.Get("JFK"))
	// Output: 12 true <nil>
}

func ExampleAggregating() {
	store := openInMemory()
	defer store.Close()

	type sumAndCount = codec.Pair[float64, int64]
	mean := state.Aggregator[float64, sumAndCount, float64]{
		Add: func(a sumAndCount, x float64) sumAndCount {
			return sumAndCount{First: a.First + x, Second: a.Second + 1}
		},
		Result: func(a sumAndCount) float64 { return a.First / float64(a.Second) },
	}
	delays, err := state.NewAggregating(store, "delays", codec.String, codec.PairOf(codec.Float64, codec.Int64), mean)
	check(err)
	check(delays.Add("JFK", 12))
	check(delays.Add("JFK", 7))
	fmt.Println(delays.Get("JFK"))
	// Output: 9.5 true <nil>
}

func ExampleTimers() {
	store := openInMemory()
	defer store.Close()

	// A tumbling window is named by its end.
	windows := state.Namespaced(codec.String, codec.Int64)
	sums, err := state.NewReducing(store, "sums", windows, codec.Int, func(a, b int) int { return a + b })
	check(err)
	ends, err := state.NewEventTimers(store, "ends", windows)
	check(err)

	for _, at := range []int64{100, 900, 1100} {
		end := at - at%1000 + 1000
		check(sums.Add(state.In("JFK", end), 1))
		check(ends.Set(state.In("JFK", end), end))
	}
	check(ends.Advance(1500, func(window state.Scoped[string, int64], at int64) error {
		sum, _, err := sums.Get(window)
		if err != nil {
			return err
		}
		fmt.Println(window.Key, at, sum)
		return sums.Clear(window)
	}))
	// Output: JFK 1000 2
}

func ExampleNewProcessingTimers() {
	store := openInMemory()
	defer store.Close()

	reminders, err := state.NewProcessingTimers(store, "reminders", codec.String)
	check(err)
	check(reminders.Set("ana", time.Now().UnixMilli()))
	remind := func(user string, _ int64) error {
		fmt.Println("reminding", user)
		return nil
	}

	<-store.Due() // one case of the owner's select
	_, err = store.RunDue()
	check(err)
	check(reminders.Advance(time.Now().UnixMilli(), remind))
	// Output: reminding ana
}

func ExampleTTL() {
	now := time.Now()
	store, err := cairn.Open(context.Background(), cairn.Options{
		Storage:  storage.NewMemory(),
		Delegate: memory.New(),
		Clock:    func() time.Time { return now },
	})
	check(err)
	defer store.Close()

	seen, err := state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: time.Hour})
	check(err)
	check(seen.Set("order-1", true))
	now = now.Add(time.Hour)
	_, found, err := seen.Get("order-1")
	fmt.Println(found, err)
	// Output: false <nil>
}

func ExampleSetRecordTime() {
	store := openInMemory()
	defer store.Close()

	seen, err := state.NewValue(store, "seen", codec.String, codec.Bool, state.TTL{After: time.Minute, EventTime: true})
	check(err)
	for _, at := range []int64{0, 30_000, 500_000, 501_000} {
		check(state.AdvanceWatermark(store, at-5000)) // records are at most five seconds out of order
		state.SetRecordTime(store, at)
		_, repeat, err := seen.Get("order-1")
		check(err)
		check(seen.Set("order-1", true))
		fmt.Println(at, repeat)
	}
	// Output:
	// 0 false
	// 30000 true
	// 500000 false
	// 501000 true
}

func ExampleBetweenTimers() {
	store := openInMemory()
	defer store.Close()
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()

	state.BetweenTimers(store, func() (err error) {
		select {
		case <-store.Due():
			_, err = store.RunDue()
		default:
		}
		return cmp.Or(err, ctx.Err())
	})
	timers, err := state.NewEventTimers(store, "timers", codec.String)
	check(err)
	check(timers.Set("first", 1))
	check(timers.Set("second", 2))
	fmt.Println(timers.Advance(10, func(key string, _ int64) error {
		fmt.Println(key)
		shutDown()
		return nil
	}))
	fmt.Println(state.ResumeTime(store))
	// Output:
	// first
	// state "timers": context canceled
	// 10 true
}

func ExampleCell() {
	store := openInMemory()
	defer store.Close()

	offset, err := state.NewCell(store, "offset", codec.Int64)
	check(err)
	check(offset.Set(42))
	fmt.Println(offset.Get())
	// Output: 42 true <nil>
}

func ExampleOperatorList() {
	store := openInMemory()
	defer store.Close()

	type partition struct{ ID, Offset int64 }
	partitions, err := state.NewSplitList(store, "partitions", codec.JSON[partition]())
	check(err)
	check(partitions.Set([]partition{{ID: 0, Offset: 17}, {ID: 3, Offset: 5}}))
	fmt.Println(partitions.Get())
	// Output: [{0 17} {3 5}] <nil>
}

func ExampleBroadcastMap() {
	store := openInMemory()
	defer store.Close()

	limits, err := state.NewBroadcastMap(store, "limits", codec.String, codec.Int)
	check(err)
	check(limits.Put("refund", 500))
	fmt.Println(limits.Get("refund"))
	// Output: 500 true <nil>
}

func ExampleRouter() {
	router, err := state.NewRouter(codec.String, 128, 4) // key groups, tasks
	check(err)
	task, err := router.Task("stone")
	fmt.Println(task, err)
	// Output: 2 <nil>
}
