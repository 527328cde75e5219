package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/mailbox"
	"github.com/cairn-state/cairn/storage"
)

const (
	sweepEvery = time.Minute
	// maxPurges is how many failed savepoints are watched for late uploads.
	maxPurges = 8
)

// Collector deletes a registry's garbage in the background, so that no
// checkpoint waits for a delete. Any goroutine may call it.
type Collector struct {
	store storage.Storage
	wake  mailbox.Signal
	// sweepWanted is set until a sweep has succeeded.
	sweepWanted atomic.Bool
	err         atomic.Error

	lock     sync.Locker
	registry *Registry // guarded by lock

	mu     sync.Mutex
	purges []purge
}

type purge struct {
	store  storage.Storage
	prefix string
}

// NewCollector returns a collector for registry, which it uses only under lock.
func NewCollector(store storage.Storage, registry *Registry, lock sync.Locker) *Collector {
	return &Collector{store: store, registry: registry, lock: lock, wake: mailbox.NewSignal()}
}

// Run collects until ctx ends: at once, whenever it is woken, and each minute,
// since a former owner may upload late. Failures are retried with back-off.
func (c *Collector) Run(ctx context.Context) {
	sweeps := time.NewTicker(sweepEvery)
	defer sweeps.Stop()
	retry := backoff.NewExponentialBackOff()
	c.sweepWanted.Store(true)
	for {
		wake, again := c.wake, (<-chan time.Time)(nil)
		if err := c.collect(ctx); err != nil {
			wake, again = nil, time.After(retry.NextBackOff())
		} else {
			retry.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-sweeps.C:
			c.sweepWanted.Store(true)
		case <-wake:
		case <-again:
		}
	}
}

// Wake tells Run that there may be new garbage. It never blocks.
func (c *Collector) Wake() { c.wake.Raise() }

// RequestSweep makes Run sweep soon. It never blocks.
func (c *Collector) RequestSweep() {
	c.sweepWanted.Store(true)
	c.Wake()
}

// Purge deletes the files of an abandoned savepoint, soon and at later sweeps.
// Nothing else at the destination is touched.
func (c *Collector) Purge(destination storage.Storage, prefix string) {
	c.mu.Lock()
	c.purges = append(c.purges[max(0, len(c.purges)-maxPurges+1):], purge{destination, prefix})
	c.mu.Unlock()
	c.RequestSweep()
}

// Sweep lists the location, and deletes all garbage before it returns.
func (c *Collector) Sweep(ctx context.Context) error {
	c.sweepWanted.Store(true)
	return c.collect(ctx)
}

// Err returns why the latest round of deletes failed, or nil if it did not.
func (c *Collector) Err() error { return c.err.Load() }

func (c *Collector) collect(ctx context.Context) error {
	var err error
	if c.sweepWanted.Swap(false) {
		if err = errors.Join(c.list(ctx), c.purge(ctx)); err != nil {
			c.sweepWanted.Store(true)
		}
	}
	if err = errors.Join(err, c.deleteGarbage(ctx)); err != nil {
		err = fmt.Errorf("delete unneeded objects: %w", err)
	}
	if ctx.Err() == nil {
		c.err.Store(err)
	}
	return err
}

func (c *Collector) list(ctx context.Context) error {
	names, err := listNames(ctx, c.store, Prefix)
	c.lock.Lock()
	defer c.lock.Unlock()
	c.registry.Sweep(names...)
	return err
}

func (c *Collector) deleteGarbage(ctx context.Context) error {
	c.lock.Lock()
	garbage := c.registry.Garbage()
	c.lock.Unlock()
	if len(garbage) == 0 {
		return nil
	}
	if err := c.store.Delete(ctx, garbage...); err != nil {
		return err
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	c.registry.Deleted(garbage...)
	return nil
}

func (c *Collector) purge(ctx context.Context) error {
	c.mu.Lock()
	purges := slices.Clone(c.purges)
	c.mu.Unlock()
	var failures []error
	for _, p := range purges {
		names, err := listNames(ctx, p.store, p.prefix)
		if len(names) > 0 {
			err = p.store.Delete(ctx, names...)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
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
