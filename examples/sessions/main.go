// Sessions groups each user's clicks into session windows: runs of clicks with no
// long pause between them. It shows namespaces and their merging, event-time timers and TTL.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// Times are Unix milliseconds.
const (
	minute = 60_000
	// gap is the pause that ends a session.
	gap = 30 * minute
	// disorder is how far a click may lag behind the latest one.
	disorder = 30 * minute
)

type click struct {
	user, page string
	at         int64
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

// A window runs from its first click up to a gap after its last.
type window = codec.Pair[int64, int64]

type sessions struct {
	store state.Handle
	out   io.Writer
	// open maps the start of each of a user's open windows to its end.
	open   *state.Map[string, int64, int64]
	pages  *state.List[state.Scoped[string, window], string]
	ends   *state.Timers[state.Scoped[string, window]]
	visits *state.Value[string, int]
}

func declare(store state.Handle, out io.Writer) (*sessions, error) {
	windows := state.Namespaced(codec.String, codec.PairOf(codec.Int64, codec.Int64))
	open, err1 := state.NewMap(store, "open", codec.String, codec.Int64, codec.Int64)
	pages, err2 := state.NewList(store, "pages", windows, codec.String)
	ends, err3 := state.NewEventTimers(store, "ends", windows)
	visits, err4 := state.NewValue(store, "visits", codec.String, codec.Int, state.TTL{After: 24 * time.Hour, EventTime: true})
	return &sessions{store, out, open, pages, ends, visits}, errors.Join(err1, err2, err3, err4)
}

// add gives a click a window, into which it merges those that it overlaps.
func (s *sessions) add(c click) error {
	if watermark, known := state.Watermark(s.store); known && c.at < watermark {
		_, err := fmt.Fprintf(s.out, "%s %s: too late\n", c.user, clock(c.at))
		return err
	}
	merged := window{First: c.at, Second: c.at + gap}
	var overlapped []state.Scoped[string, window]
	for entry, err := range s.open.Range(c.user, state.Below(merged.Second)) {
		if err != nil {
			return err
		}
		if start, end := entry.Key, entry.Value; end > c.at {
			old := state.In(c.user, window{First: start, Second: end})
			if err := errors.Join(s.open.Delete(c.user, start), s.ends.Delete(old, end)); err != nil {
				return err
			}
			overlapped = append(overlapped, old)
			merged = window{First: min(merged.First, start), Second: max(merged.Second, end)}
		}
	}
	session := state.In(c.user, merged)
	return errors.Join(
		s.pages.Merge(session, overlapped...),
		s.pages.Append(session, c.page),
		s.open.Put(c.user, merged.First, merged.Second),
		s.ends.Set(session, merged.Second),
	)
}

// end reports a session and forgets it.
func (s *sessions) end(session state.Scoped[string, window], at int64) error {
	user, start := session.Key, session.Namespace.First
	pages, err1 := s.pages.Get(session)
	visits, _, err2 := s.visits.Get(user)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(s.out, "%s %s to %s, visit %d: %v\n", user, clock(start), clock(at-gap), visits+1, pages); err != nil {
		return err
	}
	return errors.Join(s.visits.Set(user, visits+1), s.pages.Clear(session), s.open.Delete(user, start))
}

func clock(at int64) string { return time.UnixMilli(at).UTC().Format("Mon 15:04") }

func run(ctx context.Context, out io.Writer) (err error) {
	// All in memory. To keep state between runs, give a Location and take checkpoints.
	store, err := cairn.Open(ctx, cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	s, err := declare(store, out)
	if err != nil {
		return err
	}
	for _, c := range clicks {
		if err := s.add(c); err != nil {
			return err
		}
		if err := s.ends.Advance(c.at-disorder, s.end); err != nil {
			return err
		}
	}
	return s.ends.Advance(math.MaxInt64, s.end) // the input is over
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
