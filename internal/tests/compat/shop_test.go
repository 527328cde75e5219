package compat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

// This file is a program written to the docs of the first release. It builds against that release too,
// which is how testdata/killed was made, so it must use nothing newer. Each line of its output shows state.

type customer struct {
	Region string `json:"region"`
	ID     int
	Since  time.Time
}

type item struct {
	Name string
	Size float64 `json:",omitempty"`
}

type order struct {
	Customer customer
	Item     item
	Cents    int64
}

type total struct {
	Orders, Cents int64
	Last          *item
}

// Order n happens at n seconds by both clocks. These are milliseconds.
const (
	shopWindow   = 100_000
	shopReminder = 45_000
	shopSeenTTL  = 30_000
	shopHotTTL   = 70_000
)

func timeOf(n int64) int64 { return 1_700_000_000_000 + n*1000 }

// A new state would refuse a key in the second zone.
var zones = []*time.Location{time.UTC, time.FixedZone("", 19_800)}

func orderOf(n int64) order {
	r := uint64(n+1) * 0x9E3779B97F4A7C15
	r = (r ^ r>>29) * 0xBF58476D1CE4E5B9 >> 20
	return order{
		Customer: customer{Region: []string{"north", "<süd>"}[r%2], ID: int(r / 2 % 12), Since: time.Unix(1e9, 5).In(zones[r%2])},
		Item:     item{Name: fmt.Sprint("item ", r/24%3), Size: float64(r/72%2) / 2},
		Cents:    int64(r / 144 % 1000),
	}
}

// till is one task.
type till struct {
	store     *cairn.Store
	out       io.Writer
	totals    *state.Value[customer, total]
	baskets   *state.List[state.Scoped[customer, int64], order]
	items     *state.Map[customer, item, int64]
	seen      *state.Map[customer, string, bool]
	hot       *state.List[customer, int64]
	closings  *state.Timers[state.Scoped[customer, int64]]
	reminders *state.Timers[customer]
	position  *state.OperatorList[int64]
	handled   *state.OperatorList[int64]
	rules     *state.BroadcastMap[string, int64]
}

func newTill(store *cairn.Store, out io.Writer) *till {
	customers := codec.JSON[customer]()
	windows := state.Namespaced(customers, codec.Int64)
	return &till{
		store:     store,
		out:       out,
		totals:    must(state.NewValue(store, "totals", customers, codec.JSON[total]())),
		baskets:   must(state.NewList(store, "baskets", windows, codec.JSON[order]())),
		items:     must(state.NewMap(store, "items", customers, codec.JSON[item](), codec.Int64)),
		seen:      must(state.NewMap(store, "seen", customers, codec.String, codec.Bool, state.TTL{After: shopSeenTTL * time.Millisecond})),
		hot:       must(state.NewList(store, "hot", customers, codec.Int64, state.TTL{After: shopHotTTL * time.Millisecond, EventTime: true})),
		closings:  must(state.NewEventTimers(store, "closings", windows)),
		reminders: must(state.NewProcessingTimers(store, "reminders", customers)),
		position:  must(state.NewUnionList(store, "position", codec.Int64)),
		handled:   must(state.NewSplitList(store, "handled", codec.Int64)),
		rules:     must(state.NewBroadcastMap(store, "rules", codec.String, codec.Int64)),
	}
}

func (t *till) advance(to int64) error {
	return errors.Join(t.closings.Advance(to, func(window state.Scoped[customer, int64], at int64) error {
		must(fmt.Fprintln(t.out, "basket", window.Key.Region, window.Key.ID, at, centsOf(must(t.baskets.Get(window)))))
		return t.baskets.Clear(window)
	}), t.reminders.Advance(to, func(who customer, at int64) error {
		must(fmt.Fprintln(t.out, "reminder", who.Region, who.ID, at))
		return t.items.Clear(who)
	}))
}

func centsOf(orders []order) (cents []int64) {
	for _, o := range orders {
		cents = append(cents, o.Cents)
	}
	return cents
}

func (t *till) handle(n int64, o order) error {
	who, now := o.Customer, timeOf(n)
	sum, _, err1 := t.totals.Get(who)
	bought, _, err2 := t.items.Get(who, o.Item)
	_, seen, err3 := t.seen.Get(who, o.Item.Name)
	fee, _, err4 := t.rules.Get("fee")
	must(fmt.Fprintln(t.out, "order", n, sum.Orders, sum.Cents, sum.Last, bought, seen, must(t.hot.Get(who)), fee))

	end := now - now%shopWindow + shopWindow
	err := errors.Join(err1, err2, err3, err4,
		t.totals.Set(who, total{sum.Orders + 1, sum.Cents + o.Cents, &o.Item}),
		t.baskets.Append(state.In(who, end), o), t.closings.Set(state.In(who, end), end),
		t.items.Put(who, o.Item, bought+1), t.seen.Put(who, o.Item.Name, true), t.hot.Append(who, n),
		t.handled.Set([]int64{t.count() + 1}))
	if n%10 == 0 {
		err = errors.Join(err, t.reminders.Set(who, now+shopReminder))
	}
	return err
}

func (t *till) count() (orders int64) {
	for _, n := range must(t.handled.Get()) {
		orders += n
	}
	return orders
}

// runShop goes on from dir/state to the last of the orders, writes to dir/out, and returns where it resumed.
func runShop(ctx context.Context, dir string, parallelism int, orders int64) (resumed int64, err error) {
	var clock atomic.Int64
	clock.Store(timeOf(0))
	job := must(cairn.OpenJob(ctx, cairn.Options{
		Location: filepath.Join(dir, "state"), WorkDir: filepath.Join(dir, "work"), KeyGroups: 16,
		Clock: func() time.Time { return time.UnixMilli(clock.Load()) },
	}, cairn.JobOptions{Operators: []cairn.Operator{{Name: "till", Parallelism: parallelism, Source: true}}}))
	defer job.Close()
	files := filesink.Config{Storage: must(storage.NewDir(filepath.Join(dir, "out"))), Suffix: ".txt", Keep: 1}
	var writers sink.Local
	var tills []*till
	for i := range parallelism {
		store := must(job.OpenTask(ctx, cairn.TaskID{Operator: "till", Index: i}))
		defer store.Close()
		writer := must(filesink.NewWriter(store, files))
		writers.Serve(i, writer.Answer)
		tills = append(tills, newTill(store, writer))
	}
	committer := must(filesink.NewCommitter(tills[parallelism-1].store, files, writers.Ask))
	router := must(state.NewRouter(codec.JSON[customer](), job.KeyGroups(), parallelism))
	for _, position := range must(tills[0].position.Get()) {
		resumed = position
	}

	var pending *cairn.Pending
	for n := resumed; n < orders && err == nil; n++ {
		clock.Store(timeOf(n))
		for _, t := range tills {
			err = errors.Join(err, t.advance(timeOf(n)), t.position.Set([]int64{n + 1}))
			if n%170 == 0 {
				err = errors.Join(err, t.rules.Put("fee", n))
			}
		}
		o := orderOf(n)
		if err = errors.Join(err, tills[must(router.Task(o.Customer))].handle(n, o)); n%60 != 59 {
			continue
		}
		if pending != nil {
			must(pending.Wait(ctx))
		}
		for _, t := range tills {
			if pending != nil && n%240 == 179 {
				err = errors.Join(err, t.store.Materialize(ctx))
			}
		}
		pending = must(job.Checkpoint())
		for _, t := range tills {
			for len(must(t.store.RunDue())) == 0 {
				<-t.store.Due()
			}
		}
	}

	var handled int64
	for _, t := range tills {
		handled += t.count()
		err = errors.Join(err, t.advance(math.MaxInt64), t.store.Finish(ctx))
	}
	if err != nil || handled != orders {
		return resumed, errors.Join(err, fmt.Errorf("handled %d orders of %d", handled, orders))
	}
	return resumed, committer.Drain(ctx, must(job.Checkpoint()))
}
