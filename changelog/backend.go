package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/statebackend"
)

// Backend is keyed state with a changelog. See the package comment for which
// goroutine may call what.
type Backend struct {
	config Config
	pools  offheap.Pools
	// ctx ends at Close, which then waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// waits is the context of a write that waits.
	waits     context.Context
	interrupt context.CancelCauseFunc

	// tableMu guards the fields up to scratch. The owner holds it during a call, but not while
	// waiting. Others take it rarely and briefly: to capture, or to give memory back. It comes before mu.
	tableMu sync.Mutex
	table   *table.Table
	open    segment.Buffer
	readers []statebackend.Reader
	// feeding counts the batches and surveys whose end the table has not learnt of.
	feeding int
	limits  limits
	cadence cadence
	// joined is set by the first read, write or replay. A task that has no keyed state takes no share from the others.
	joined bool
	// credit is how many bytes may pass before the next round of upkeep.
	credit int
	// used is the memory of the table and the open segment at the last call.
	used int
	// unchecked is set when a read took the round, and left sealing and waiting to the next write.
	unchecked bool
	counts    counts
	replaying bool
	// downloaded is the memory set aside for stored segments while they are replayed or folded.
	downloaded int64
	scratch    scratch

	// refusal is the error of every call, once the backend is broken or closed.
	refusal atomic.Pointer[error]
	// progress wakes a waiting write.
	wakeFeeder, progress mailbox.Signal
	// oversized tells the feeder that the table no longer fits the share.
	oversized mailbox.Signal

	mu struct {
		sync.Mutex
		log       history
		feed      feedQueue
		published counts
		fault     error
		// heldBytes is the memory of sealed segments.
		heldBytes int
	}
}

var _ statebackend.Keyed = (*Backend)(nil)

// Open returns a backend with the state of config.Parts, whose logs it replays.
// A missing or altered segment gives a *ref.DamageError.
func Open(ctx context.Context, config Config) (*Backend, error) {
	parts, err := config.coveringParts()
	if err != nil {
		return nil, fmt.Errorf("open changelog: %w", err)
	}
	config.WriteTimeout = cmp.Or(config.WriteTimeout, defaultWriteTimeout)
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	b := &Backend{
		config:     config,
		pools:      offheap.Of(config.Budget),
		readers:    []statebackend.Reader{config.Delegate.NewReader()},
		wakeFeeder: mailbox.NewSignal(),
		progress:   mailbox.NewSignal(),
		oversized:  mailbox.NewSignal(),
	}
	b.ctx, b.cancel = context.WithCancel(context.WithoutCancel(ctx))
	b.waits, b.interrupt = context.WithCancelCause(b.ctx)
	b.mu.log = newHistory(parts)
	b.open = segment.NewBuffer(b.pools)
	b.table = table.New(&b.open, config.Groups, b.pools)
	b.workers.Go(b.feed)
	if err := b.replay(ctx, parts); err != nil {
		return nil, errors.Join(fmt.Errorf("replay changelog: %w", err), b.Close())
	}
	b.withTable(func() { b.credit = 0 }) // so that the first call joins the budget
	return b, nil
}

// usable returns nil unless the backend is broken or closed.
func (b *Backend) usable() error {
	if err := b.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// fail breaks the backend, and returns the error for the call that met cause.
func (b *Backend) fail(cause error) error {
	err := fmt.Errorf("%w: %w", statebackend.ErrBroken, cause)
	b.mu.Lock()
	first := b.refusal.CompareAndSwap(nil, &err)
	if first {
		b.mu.fault = err
	}
	b.mu.Unlock()
	if first {
		b.config.Logger.Error("the store is broken and must be reopened", "error", cause)
	}
	b.progress.Raise()
	return err
}

// Err returns the fault that broke the backend, or nil. Any goroutine may call it.
func (b *Backend) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mu.fault
}

// Interrupt makes a write that waits for background work, now or later, break the
// backend with cause instead. Any goroutine may call it.
func (b *Backend) Interrupt(cause error) { b.interrupt(cause) }

// Close stops all background work and frees the memory. Cuts and captures that
// are not ready fail. It releases no objects, and may be called again.
func (b *Backend) Close() error {
	if b.ctx.Err() != nil {
		return nil
	}
	closed := statebackend.ErrClosed
	b.tableMu.Lock()
	b.mu.Lock()
	b.refusal.Store(&closed)
	b.mu.log.endCuts(func(*Cut) (bool, error) { return true, closed })
	b.mu.Unlock()
	b.tableMu.Unlock()
	b.cancel()
	b.workers.Wait()

	errs := []error{b.closeFeed()}
	for _, reader := range b.readers {
		errs = append(errs, reader.Close())
	}
	b.table.Free()
	b.open.Free()
	b.pools.Cool()
	b.counts.ownerBytes = 0
	b.mu.Lock()
	b.mu.published = b.counts
	b.mu.Unlock()
	if b.joined {
		b.config.Budget.Leave()
	}
	return errors.Join(errs...)
}
