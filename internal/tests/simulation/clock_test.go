package simulation

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

const (
	lifetime = 6
	probes   = 6
)

// clocks is state that depends on event time. Pending timers hold each task's watermark
// back by its own amount, which the input does not tell; so what a key should see is
// kept in untimed state beside it, and no restore or rescale may make the two differ.
type clocks struct {
	*run
	store *cairn.Store
	owns  func(key string) bool
	// idle has no timers, so its watermarks are those of the keys.
	idle   *state.Timers[string]
	recent *state.Value[string, bool]
	// expiries has the time at which each key of recent is to expire, and marks the watermark of each probe.
	expiries, marks *state.Value[string, int64]
	windows         windows
}

func openClocks(r *run, store *cairn.Store, owns func(string) bool) (*clocks, error) {
	idle, err1 := state.NewEventTimers(store, "idle", codec.String)
	recent, err2 := state.NewValue(store, "recent", codec.String, codec.Bool, state.TTL{After: lifetime * time.Millisecond, EventTime: true})
	expiries, err3 := state.NewValue(store, "expiries", codec.String, codec.Int64)
	marks, err4 := state.NewValue(store, "marks", codec.String, codec.Int64)
	windows, err5 := openWindows(r, store)
	return &clocks{r, store, owns, idle, recent, expiries, marks, windows}, errors.Join(err1, err2, err3, err4, err5)
}

func watermarkOf(timers *state.Timers[string], key string) (int64, error) {
	at, known, err := timers.Watermark(key)
	if !known {
		at = math.MinInt64
	}
	return at, err
}

// touch writes a key under the TTL and into the windows, for a record whose time the store has been given.
func (c *clocks) touch(key string, at int64) error {
	watermark, err := watermarkOf(c.idle, key)
	return errors.Join(err, c.recent.Set(key, true), c.expiries.Set(key, max(at, watermark)+lifetime), c.windows.add(key, at))
}

// eachMoved calls moved for each probe of this task whose watermark is not the one noted.
func (c *clocks) eachMoved(moved func(key string, noted, now int64) error) error {
	for i := range probes {
		key := fmt.Sprint("probe", i)
		if !c.owns(key) {
			continue
		}
		now, err1 := watermarkOf(c.idle, key)
		noted, found, err := c.marks.Get(key)
		if !found {
			noted = math.MinInt64
		}
		if err = errors.Join(err1, err); err == nil && noted != now {
			err = moved(key, noted, now)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteWatermarks is called after event time has been advanced.
func (c *clocks) noteWatermarks() error {
	watermark, _ := state.Watermark(c.store)
	if err := c.windows.advance(watermark); err != nil {
		return err
	}
	return c.eachMoved(func(key string, noted, now int64) error {
		if now < noted {
			return fmt.Errorf("%w: the watermark of %s fell from %d to %d", errWrongState, key, noted, now)
		}
		return c.marks.Set(key, now)
	})
}

func (c *clocks) check() error {
	for entry, err := range c.expiries.All() {
		if err != nil {
			return err
		}
		watermark, err1 := watermarkOf(c.idle, entry.Key)
		_, found, err2 := c.recent.Get(entry.Key)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		if found != (watermark < entry.Value) {
			return fmt.Errorf("%w: %s expires at %d, and at %d is present: %t", errWrongState, entry.Key, entry.Value, watermark, found)
		} else if !found {
			c.count("expired by event time")
		}
	}
	return c.eachMoved(func(key string, noted, now int64) error {
		return fmt.Errorf("%w: the watermark of %s was %d, and is %d with no advance", errWrongState, key, noted, now)
	})
}
