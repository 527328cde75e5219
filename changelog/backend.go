package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/changelog/internal/table"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// defaultWriteTimeout outlasts an outage, and the pause before the next upload after it.
const defaultWriteTimeout = outage.Patience + time.Minute

// Objects stores a backend's segments. Any goroutine may call it.
type Objects interface {
	// Put stores data under a new name, within a deadline of its own.
	// After an error it may still be reading data.
	Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error)
	// Release says that no later cut will name the objects.
	Release(objects ...ref.Object)
}

// Config says what a backend holds, and where its log goes.
type Config struct {
	// Delegate already holds the bases of Parts, and nothing else. The caller
	// closes it after the backend.
	Delegate statebackend.Delegate
	// Groups is the range of key groups that the backend owns.
	Groups ref.Range
	// Parts is the inherited state, over disjoint ranges within Groups.
	// It is empty for a fresh store.
	Parts []ref.Part
	// Replayed says that the delegate holds the logs of Parts too.
	Replayed bool
	// Storage holds the logs of Parts, and what Objects stores. Without it the log is never folded.
	Storage storage.Storage
	// Objects stores new segments. If it is nil no log is kept, and Cut fails.
	Objects Objects
	// Budget bounds memory. The backend joins it until Close.
	Budget *statebackend.Budget
	// WriteTimeout limits a write's wait for background work. The default is 6 minutes.
	WriteTimeout time.Duration
	// Logger is told of failed uploads and faults. The default discards them.
	Logger *slog.Logger
	// OnSeal, if set, is called on any goroutine after a segment with new changes
	// is sealed. It must not block, or call the backend.
	OnSeal func()
}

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

// coveringParts checks the configuration, and returns its parts in order with
// empty ones for the groups that inherit nothing.
func (c *Config) coveringParts() ([]ref.Part, error) {
	switch {
	case c.Delegate == nil || c.Budget == nil:
		return nil, errors.New("a delegate and a budget are required")
	case c.Groups.Len() == 0 || c.Groups.Start < 0 || c.Groups.End > statebackend.MaxKeyGroups:
		return nil, fmt.Errorf("%v is not a range of key groups", c.Groups)
	}
	var parts []ref.Part
	next := c.Groups.Start
	fillTo := func(group int) {
		if next < group {
			parts = append(parts, ref.Part{Groups: ref.Range{Start: next, End: group}})
		}
	}
	byStart := func(a, b ref.Part) int { return cmp.Compare(a.Groups.Start, b.Groups.Start) }
	for _, part := range slices.SortedFunc(slices.Values(c.Parts), byStart) {
		if part.Groups.Len() == 0 || part.Groups.Start < next || part.Groups.End > c.Groups.End {
			return nil, fmt.Errorf("part %v is empty, overlaps another or lies outside %v", part.Groups, c.Groups)
		}
		if len(part.Log) > 0 && c.Storage == nil {
			return nil, errors.New("a storage is required to replay a log")
		}
		want := ref.Part{Base: part.Base}.End()
		for i, s := range part.Log {
			if s.Position != want+ref.Position(i) {
				return nil, &ref.DamageError{Object: s.Object.Name, Err: fmt.Errorf("the log has it at position %d, not %d", s.Position, want+ref.Position(i))}
			}
		}
		fillTo(part.Groups.Start)
		parts, next = append(parts, part), part.Groups.End
	}
	fillTo(c.Groups.End)
	return parts, nil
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
