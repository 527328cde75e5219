package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/storage"
)

const stateLocation = "/data/state"

func savepointLocation(number int) string { return fmt.Sprint("/data/savepoints/", number) }

var errDead = fmt.Errorf("the process is dead: %w", faultstore.ErrInjected)

// site is what outlives a process: either buckets, or directories on a disk that can lose power.
type site struct {
	disk *vfsdir.Disk

	mu      sync.Mutex
	buckets map[string]storage.Storage
}

func newSite(onDisk bool) *site {
	if onDisk {
		return &site{disk: vfsdir.NewDisk()}
	}
	return &site{buckets: map[string]storage.Storage{}}
}

// afterPowerLoss returns what is left of a site on disk: all that was synced, and some percent of the rest.
func (s *site) afterPowerLoss(seed uint64, percentKept int) *site {
	return &site{disk: s.disk.AfterPowerLoss(seed, percentKept)}
}

type bucket struct {
	storage.Storage
	location string
}

func (b bucket) Location() string { return b.location }

func (s *site) open(location string, inject errorfs.InjectorFunc) (storage.Storage, error) {
	if s.disk != nil {
		return vfsdir.New(errorfs.Wrap(s.disk, inject), location)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.buckets[location] == nil {
		s.buckets[location] = bucket{storage.NewMemory(), location}
	}
	return s.buckets[location], nil
}

// inspect opens a location without faults, for the test's own use.
func (s *site) inspect(location string) storage.Storage {
	store, err := s.open(location, func(errorfs.Op) error { return nil })
	if err != nil {
		panic(err) // the locations are constants
	}
	return store
}

// verify reads all that a location needs. If nobody has it open, nothing else may be there.
func (s *site) verify(location string, idle bool) error {
	report, err := verify.Check(context.Background(), s.inspect(location), verify.Options{Idle: idle})
	if !idle {
		if report.Leaked = nil; errors.Is(err, checkpoint.ErrNoState) {
			err = nil
		}
	}
	if err = errors.Join(err, report.Err()); err != nil {
		return fmt.Errorf("verify %s: %w", location, err)
	}
	return nil
}

// checkAtRest verifies a location that nobody has open, and every savepoint that was reported complete.
func (s *site) checkAtRest(h *history) error {
	failures := []error{s.verify(stateLocation, true)}
	for _, savepoint := range h.savepoints {
		failures = append(failures, s.verify(savepoint.location, true))
	}
	return errors.Join(failures...)
}

// access is one process's way to a site. Once it is dead, no call starts and none returns success.
type access struct {
	site *site
	dead atomic.Bool
	// onCall and onDisk, if not nil, decide each call to a store, and each of a directory store's calls to the disk.
	onCall func(ctx context.Context, location string, call faultstore.Call) error
	onDisk func(errorfs.Op) error
	// midListing, if not nil, runs between a listing's look at the names and its look at the objects.
	midListing func(ctx context.Context) error
}

func (a *access) alive() error {
	if a.dead.Load() {
		return errDead
	}
	return nil
}

func (a *access) open(_ context.Context, location string) (storage.Storage, error) {
	inner, err := a.site.open(location, func(op errorfs.Op) error {
		if a.onDisk != nil && a.alive() == nil {
			if err := a.onDisk(op); err != nil {
				return err
			}
		}
		return a.alive()
	})
	if err != nil {
		return nil, err
	}
	store := faultstore.New(inner)
	store.SetHook(func(ctx context.Context, call faultstore.Call) (err error) {
		if a.onCall == nil && a.alive() == nil {
			err = call.Do()
		} else if a.alive() == nil {
			err = a.onCall(ctx, location, call)
		}
		if a.dead.Load() {
			return errDead
		}
		return err
	})
	if a.midListing != nil {
		return slowListings{store, inner, a.midListing}, nil
	}
	return store, nil
}

// slowListings lists as MinIO does, and so misses what is created or deleted meanwhile.
type slowListings struct {
	storage.Storage
	direct storage.Storage
	midway func(ctx context.Context) error
}

func (s slowListings) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	before, err := s.Storage.List(ctx, prefix)
	if err == nil {
		err = s.midway(ctx)
	}
	if err != nil {
		return nil, err
	}
	after, err := s.direct.List(ctx, prefix)
	return slices.DeleteFunc(after, func(entry storage.Entry) bool { return !slices.Contains(before, entry) }), err
}

// options completes the options of a process that asks for a lineage.
func (a *access) options(ctx context.Context, options cairn.Options, asked *lineage) (_ cairn.Options, err error) {
	options.Start, options.OpenLocation, options.Logger = asked.start, a.open, silent
	if options.Storage, err = a.open(ctx, stateLocation); err == nil && asked.savepoint != "" {
		options.Start.Savepoint, err = a.open(ctx, asked.savepoint)
	}
	return options, err
}
