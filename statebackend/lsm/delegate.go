package lsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

type delegate struct {
	dir    string
	groups ref.Range
	logger *slog.Logger
	// largestWhole is the size above which a value is stored in pieces.
	largestWhole int

	life      *lifetime
	fs        *shieldFS
	pool      *pool
	options   *pebble.Options
	scheduler *scheduler
	db        *pebble.DB

	// busy counts the calls and goroutines that use db, so that Close can wait for them.
	busy      sync.WaitGroup
	closeOnce sync.Once
	readers   readerSet
	views     viewSet
	checked   checkedTables
	directory directory
	stripes   stripes

	// changed wakes upkeep, and compacted wakes an Apply that waits for level 0 to shrink.
	changed, compacted mailbox.Signal
	// written is set by each Apply, and cleared when space is reclaimed.
	written atomic.Bool
	// unflushedDeletes is about the number of deletes in the memtable.
	unflushedDeletes atomic.Uint64
	// compactionFailed says that the next background error is likely to be a compaction's.
	compactionFailed atomic.Bool
	scanSteps        atomic.Uint64
	tidyBytes        atomic.Pointer[int64]
	// liveBytes is the least size of the tables since a sample last found them live.
	liveBytes atomic.Uint64

	// Only the goroutine that calls Apply and Snapshot uses these.
	unflushed bool
	names     int
	labels    labels
}

func newDelegate(p provider, config statebackend.Config) *delegate {
	pool, members := joinPool(config.Budget)
	life := newLifetime(config.Logger)
	d := &delegate{
		dir:          config.Dir,
		groups:       config.Groups,
		logger:       config.Logger,
		largestWhole: cmp.Or(p.largestWhole, largestWhole),
		life:         life,
		pool:         pool,
		stripes:      stripes{groups: config.Groups, keysEach: cmp.Or(p.keysPerStripe, keysPerStripe)},
		changed:      mailbox.NewSignal(),
		compacted:    mailbox.NewSignal(),
	}
	d.directory.d, d.directory.indexes = d, map[string]heldIndex{}
	d.fs = &shieldFS{FS: p.FS, life: life, directory: &d.directory, way: rightofway.Of(pool.budget)}
	d.options = d.newOptions(members, p.Uncompressed)
	return d
}

// liveDir is where the database is. Snapshots and scratch files lie beside it.
func (d *delegate) liveDir() string { return filepath.Join(d.dir, "live") }

// newPath fills the %d in pattern so that the path has not been used before.
func (d *delegate) newPath(pattern string) string {
	d.names++
	return filepath.Join(d.dir, fmt.Sprintf(pattern, d.names))
}

// enter admits a call unless the delegate is closed or broken. The caller owes a busy.Done.
func (d *delegate) enter() error {
	return d.life.whileUsable(func() { d.busy.Add(1) })
}

func (d *delegate) Stats() statebackend.DelegateStats {
	stats := statebackend.DelegateStats{ScanSteps: d.scanSteps.Load(), TidyBytes: d.tidyBytes.Load()}
	if d.enter() == nil {
		defer d.busy.Done()
		stats.DiskBytes = int64(d.db.Metrics().DiskSpaceUsage())
	}
	return stats
}

// Close does not repeat the fault of a broken delegate.
func (d *delegate) Close() (err error) {
	d.closeOnce.Do(func() {
		d.life.close()
		d.busy.Wait()
		d.readers.closeAll()
		d.views.closeAll()
		d.directory.clear()
		if d.db != nil {
			err = d.db.Close()
		}
		d.pool.leave()
	})
	return err
}

// lifetime records why a delegate stopped being usable. Any goroutine may call it.
type lifetime struct {
	logger *slog.Logger
	// ctx ends at the first fault, or at Close; closed ends at Close only.
	ctx, closed      context.Context
	stop, stopClosed context.CancelFunc

	mu     sync.Mutex // orders the writes of reason
	reason atomic.Error
}

func newLifetime(logger *slog.Logger) *lifetime {
	l := &lifetime{logger: logger}
	l.closed, l.stopClosed = context.WithCancel(context.Background())
	l.ctx, l.stop = context.WithCancel(l.closed)
	return l
}

// err returns nil while the delegate is usable.
func (l *lifetime) err() error { return l.reason.Load() }

// whileUsable runs f unless the delegate has stopped, and holds off a stop until it returns.
func (l *lifetime) whileUsable(f func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.err()
	if err == nil {
		f()
	}
	return err
}

// fail latches a fault. It returns the first one, of which later ones are mostly echoes.
func (l *lifetime) fail(cause error) error {
	if info := pebble.ExtractDataCorruptionInfo(cause); info != nil {
		cause = damage(info.Path, info.Details)
	}
	broken := fmt.Errorf("%w: %w", statebackend.ErrBroken, cause)
	if earlier := l.whileUsable(func() { l.reason.Store(broken) }); earlier != nil {
		return earlier
	}
	l.stop()
	l.logger.Error("the local store is broken", "cause", cause)
	return broken
}

// check latches the result of a call into Pebble. Even a call that succeeded
// may have failed, since shieldFS hides write errors from it, and it swallows some others.
func (l *lifetime) check(err error) error {
	if err != nil {
		return l.fail(err)
	}
	return l.err()
}

func (l *lifetime) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reason.Store(statebackend.ErrClosed)
	l.stopClosed()
}

// damage names the local file that err is about.
func damage(path string, err error) error {
	if named, ok := errors.AsType[*ref.DamageError](err); ok {
		return named
	}
	return &ref.DamageError{Object: path, Err: err}
}
