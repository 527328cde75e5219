// Sessions groups each user's clicks into session windows: runs of clicks with no
// long pause between them. It shows late records, and state with a TTL beside a window.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

const (
	// minute is for event times, which are Unix milliseconds.
	minute = 60_000
	// gap is the pause that ends a session.
	gap = 30 * time.Minute
)

type click struct {
	User, Page string
	At         int64
}

var clicks = []click{
	{"ana", "home", 540 * minute},
	{"ben", "home", 545 * minute},
	{"ana", "cart", 585 * minute},
	{"ana", "search", 560 * minute}, // out of order: it joins Ana's two sessions into one
	{"ben", "help", 660 * minute},
	{"ana", "pay", 570 * minute},   // too late: her session has closed
	{"ben", "home", 3000 * minute}, // over a day later: his visits are forgotten
}

func openSessions(store *cairn.Store, emit func(string) error) (flow.Stage[string, click], error) {
	visits, err := state.NewValue(store, "visits", codec.String, codec.Int, state.TTL{After: 24 * time.Hour, EventTime: true})
	if err != nil {
		return nil, err
	}
	report := func(session window.Result[string, []click]) error {
		before, _, err := visits.Get(session.Key)
		if err != nil {
			return err
		}
		var pages []string
		for _, c := range session.Value {
			pages = append(pages, c.Page)
		}
		line := fmt.Sprintf("%s %s to %s, visit %d: %v", session.Key, clock(session.Start), clock(session.End-gap.Milliseconds()), before+1, pages)
		return cmp.Or(visits.Set(session.Key, before+1), emit(line))
	}
	return window.Collect(store, "sessions", codec.String, window.Sessions(gap), codec.Struct[click](), report,
		func(late window.Late[string, click]) error {
			return emit(fmt.Sprintf("%s %s: too late", late.Key, clock(late.At)))
		})
}

func clock(at int64) string { return time.UnixMilli(at).UTC().Format("Mon 15:04") }

func main() {
	source := flow.Slice(clicks, func(c click) int64 { return c.At })
	source.Disorder = 30 * time.Minute // how far a click may lag behind the latest one

	var job flow.Job
	byUser := flow.KeyBy(flow.Read(&job, "clicks", source), codec.String, func(c click) string { return c.User })
	flow.Process(byUser, "sessions", openSessions).Each(func(line string) error {
		_, err := fmt.Println(line)
		return err
	})
	// All in memory. To keep state between runs, call Run with a Location.
	if err := job.Test(context.Background()); err != nil {
		log.Fatal(err)
	}
}
