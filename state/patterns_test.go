package state_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

type joinEvent struct {
	id, side int64
	key      string
	at       int64
}

// intervalJoin pairs the events of two sides that share a key and lie within reach of each other.
type intervalJoin struct {
	// buffers hold each side's events by time and then ID, since times repeat.
	buffers [2]*state.Map[string, codec.Pair[int64, int64], bool]
	cleanUp *state.Timers[string]
}

const reach = 5

func newIntervalJoin(store state.Handle) (j intervalJoin) {
	for side, name := range []string{"left", "right"} {
		j.buffers[side] = must(state.NewMap(store, name, codec.String, codec.PairOf(codec.Int64, codec.Int64), codec.Bool))
	}
	j.cleanUp = must(state.NewEventTimers(store, "clean-up", codec.String))
	return j
}

func firstAt(at int64) codec.Pair[int64, int64] {
	return codec.Pair[int64, int64]{First: at, Second: math.MinInt64}
}

func (j intervalJoin) add(e joinEvent, emit func(other int64)) error {
	for entry, err := range j.buffers[1-e.side].Range(e.key, state.From(firstAt(e.at-reach)).Below(firstAt(e.at+reach+1))) {
		if err != nil {
			return err
		}
		emit(entry.Key.Second)
	}
	return errors.Join(
		j.buffers[e.side].Put(e.key, codec.Pair[int64, int64]{First: e.at, Second: e.id}, true),
		j.cleanUp.Set(e.key, e.at+reach))
}

func (j intervalJoin) advance(watermark int64) error {
	return j.cleanUp.Advance(watermark, func(key string, at int64) error {
		old := state.Below(firstAt(at - reach + 1))
		return errors.Join(j.buffers[0].DeleteRange(key, old), j.buffers[1].DeleteRange(key, old))
	})
}

func TestIntervalJoinWithDuplicateTimestamps(t *testing.T) {
	const disorder = 4
	random := rand.New(rand.NewPCG(1, 1))
	var events []joinEvent
	var want, joined [][2]int64
	for id := range int64(1000) {
		e := joinEvent{id, random.Int64N(2), fmt.Sprint(random.IntN(3)), id/10 - 50 + random.Int64N(disorder)}
		for _, other := range events {
			if other.side != e.side && other.key == e.key && max(e.at-other.at, other.at-e.at) <= reach {
				want = append(want, [2]int64{e.id, other.id})
			}
		}
		events = append(events, e)
	}

	r := newRig(t, onPebble)
	j := newIntervalJoin(r.Store)
	for _, e := range events {
		ok(t, j.add(e, func(other int64) { joined = append(joined, [2]int64{e.id, other}) }))
		ok(t, j.advance(e.at-disorder))
		if e.id%300 == 299 {
			r.restart()
			j = newIntervalJoin(r.Store)
		}
	}
	slices.SortFunc(joined, func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
	equal(t, joined, want)
	ok(t, j.advance(math.MaxInt64))
	equal(t, slices.Concat(all(j.buffers[0].Keys()), all(j.buffers[1].Keys())), nil)
}

func TestDeduplicatorForgetsAfterItsTTL(t *testing.T) {
	const memory = 10 * time.Minute
	r := newRig(t, onPebble)
	declare := func() *state.Value[int, bool] {
		return must(state.NewValue(r.Store, "seen", codec.Int, codec.Bool, state.TTL{After: memory}))
	}
	seen, random, passedAt := declare(), rand.New(rand.NewPCG(2, 2)), map[int]time.Time{}
	duplicates := 0
	for i := range 5000 {
		r.wait(time.Second)
		id, now := random.IntN(500), r.options.Clock()
		last, before := passedAt[id]
		duplicate := got(seen.Get(id)).Found
		equal(t, duplicate, before && now.Sub(last) < memory)
		if duplicate {
			duplicates++
		} else {
			ok(t, seen.Set(id, true))
			passedAt[id] = now
		}
		if i%2000 == 1999 {
			r.restart()
			seen = declare()
		}
	}
	if duplicates < 1000 || duplicates > 4000 {
		t.Errorf("with %d duplicates in 5000 the input tests little", duplicates)
	}
}
