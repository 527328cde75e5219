package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

// Collector deletes a registry's garbage in the background, so that no
// checkpoint waits for a delete. Any goroutine may call it.
type Collector struct {
	store storage.Storage
	// These run side by side, so that no savepoint's destination holds up the location's deletes.
	collecting, purging *chore
	purges              purges
	// also is the rest of each round, if there is more.
	also func(ctx context.Context, sweep bool) error
	// sweepWanted is set until a sweep has succeeded.
	sweepWanted atomic.Bool
	// quietTicks counts the minutes since there was garbage, or a sweep was asked for.
	quietTicks atomic.Uint64
	// batchLimit, unless 0, bounds the names in one delete. Without it, a backlog
	// that takes longer than a request may would be begun again for ever.
	batchLimit atomic.Int64

	lock     sync.Locker
	registry *Registry // guarded by lock
}

// NewCollector returns a collector for registry, which it uses only under lock.
func NewCollector(store storage.Storage, registry *Registry, lock sync.Locker) *Collector {
	c := &Collector{store: store, registry: registry, lock: lock}
	c.collecting, c.purging = newChore(c.collect), newChore(c.purges.run)
	return c
}

// Also adds to each round the deletes that a Registry cannot plan: those of head records,
// which must go in order. sweep says that the round lists the location. Call it before Run.
func (c *Collector) Also(do func(ctx context.Context, sweep bool) error) { c.also = do }

// Run collects until ctx ends: at once, whenever it is woken, and each minute,
// since a former owner may upload late. While there is no garbage those sweeps
// thin out, down to one an hour. Failures are retried with back-off.
func (c *Collector) Run(ctx context.Context) {
	var purging sync.WaitGroup
	defer purging.Wait()
	purging.Go(func() { c.purging.repeat(ctx, func() {}) })
	c.sweepWanted.Store(true)
	c.collecting.repeat(ctx, c.tick)
}

func (c *Collector) tick() {
	const ticksPerHour = uint64(time.Hour / sweepEvery)
	if quiet := c.quietTicks.Inc(); quiet < ticksPerHour && bits.OnesCount64(quiet) == 1 || quiet%ticksPerHour == 0 {
		c.sweepWanted.Store(true)
	}
}

// Wake tells Run that there may be new garbage. It never blocks.
func (c *Collector) Wake() { c.collecting.wake.Raise() }

// RequestSweep makes Run sweep soon. It never blocks.
func (c *Collector) RequestSweep() {
	c.quietTicks.Store(0)
	c.sweepWanted.Store(true)
	c.collecting.wake.Raise()
	c.purging.wake.Raise()
}

// Purge deletes the files of an abandoned savepoint, soon and at the sweeps of
// the next hour. Nothing else at the destination is touched.
func (c *Collector) Purge(destination storage.Storage, prefix string) {
	c.purges.add(destination, prefix)
	c.purging.wake.Raise()
}

// Sweep lists the location, and deletes all garbage before it returns.
func (c *Collector) Sweep(ctx context.Context) error {
	c.sweepWanted.Store(true)
	return errors.Join(c.collecting.once(ctx), c.purging.once(ctx))
}

// Err returns why the latest round of deletes failed, or nil if it did not.
func (c *Collector) Err() error { return errors.Join(c.collecting.err.Load(), c.purging.err.Load()) }

func (c *Collector) collect(ctx context.Context) error {
	var err error
	sweep := c.sweepWanted.Swap(false)
	if sweep {
		err = c.list(ctx)
	}
	deleteErr := c.deleteGarbage(ctx)
	if c.also != nil && ctx.Err() == nil {
		err = cmp.Or(err, c.also(ctx, sweep))
	}
	if sweep && err != nil {
		c.sweepWanted.Store(true)
	}
	if err = errors.Join(err, deleteErr); err != nil {
		return fmt.Errorf("delete unneeded objects: %w", err)
	}
	return nil
}

func (c *Collector) list(ctx context.Context) error {
	names, err := listNames(ctx, c.store, Prefix)
	receipts, receiptsErr := listNames(ctx, c.store, objectname.ReceiptPrefix)
	c.lock.Lock()
	defer c.lock.Unlock()
	c.registry.Sweep(append(names, receipts...)...)
	return cmp.Or(err, receiptsErr)
}

func (c *Collector) deleteGarbage(ctx context.Context) error {
	c.lock.Lock()
	garbage := c.registry.Garbage()
	c.lock.Unlock()
	if len(garbage) > 0 {
		c.quietTicks.Store(0)
	}
	var failure error
	for batch := range slices.Chunk(garbage, cmp.Or(int(c.batchLimit.Load()), max(1, len(garbage)))) {
		err := c.store.Delete(ctx, batch...)
		if errors.Is(err, context.DeadlineExceeded) {
			c.batchLimit.Store(int64(max(1, len(batch)/2)))
			return err
		}
		if failure = cmp.Or(failure, err); err == nil {
			c.lock.Lock()
			c.registry.Deleted(batch...)
			c.lock.Unlock()
		}
	}
	if failure == nil {
		c.batchLimit.Store(0)
	}
	return failure
}

func listNames(ctx context.Context, store storage.Storage, prefix string) ([]string, error) {
	entries, err := store.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	return names, nil
}
