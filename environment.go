package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/internal/coordinator"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/storage"
)

// environment is Options, checked and with its defaults filled in.
type environment struct {
	Options
	requests objects.Counters
	receipts receipts.Book
	// events runs the listener.
	events mailbox.Queue
}

func newEnvironment(options Options) (*environment, error) {
	if (options.Location == "") == (options.Storage == nil) {
		return nil, errors.New("set exactly one of Options.Location and Options.Storage")
	}
	if options.StorageTimeout < 0 || options.WriteTimeout < 0 {
		return nil, errors.New("a timeout in the options is negative")
	}
	env := &environment{Options: options}
	if env.OpenLocation == nil {
		env.OpenLocation = openDirectory
	}
	if env.Storage == nil {
		dir, err := storage.NewDir(env.Location)
		if err != nil {
			return nil, err
		}
		env.Storage = dir
	}
	if env.Delegate == nil {
		env.Delegate = lsm.New()
	}
	env.Resources = cmp.Or(env.Resources, processResources())
	env.StorageTimeout = cmp.Or(env.StorageTimeout, 5*time.Minute)
	env.Logger = cmp.Or(env.Logger, slog.Default())
	env.receipts.Location = env.bound(env.Storage)
	return env, cmp.Or(env.Resources.validate(), env.Materialize.Validate())
}

func openDirectory(_ context.Context, location string) (storage.Storage, error) {
	return storage.NewDir(location)
}

// bound gives a store the deadline and the counters.
func (e *environment) bound(store storage.Storage) objects.Bounded {
	if already, ok := store.(objects.Bounded); ok {
		store = already.Inner
	}
	return objects.Bounded{Inner: store, Timeout: e.StorageTimeout, Counters: &e.requests, Logger: e.Logger}
}

// pooled also makes its uploads wait their turn, which head records never do.
func (e *environment) pooled(store storage.Storage, pools ...*semaphore.Weighted) objects.Bounded {
	limited := e.bound(store)
	limited.Pools = pools
	return limited
}

func (e *environment) coordinatorConfig(job JobOptions) coordinator.Config {
	config := coordinator.Config{
		Storage: e.bound(e.Storage), Operators: job.Operators, Unaligned: job.Unaligned, DropOperators: job.DropOperators,
		KeyGroups: e.KeyGroups, Policy: e.Checkpoints, Start: e.Start, Logger: e.Logger,
		OpenLocation: func(ctx context.Context, location string) (storage.Storage, error) {
			store, err := e.OpenLocation(ctx, location)
			return e.bound(store), err
		},
	}
	if e.Start.Savepoint != nil {
		config.Start.Savepoint = e.bound(e.Start.Savepoint)
	}
	if listen := e.Listener.CheckpointEnded; listen != nil {
		config.OnResult = func(result Result, err error) { e.events.Post(func() { listen(result, err) }) }
	}
	if listen := e.Listener.JobFailed; listen != nil {
		config.OnFailure = func(err error) { e.events.Post(func() { listen(err) }) }
	}
	return config
}

func (e *environment) destination(ctx context.Context, target *message.SavepointTarget) (store storage.Storage, err error) {
	if store = target.Storage; store == nil {
		store, err = e.OpenLocation(ctx, target.Location)
	}
	return e.pooled(store, e.Resources.savepointUploads, e.Resources.uploads), err
}

// openWorkDir returns nil if the delegate needs no disk.
func (e *environment) openWorkDir(id TaskID) (*restore.Dir, error) {
	if !e.Delegate.UsesDisk() {
		return nil, nil
	}
	keepTables := true
	if e.WorkDir == "" {
		switch e.Storage.(type) {
		case *storage.Dir, *storage.Memory:
			keepTables = false // there is no download to save, and these locations are often temporary
		}
	}
	dir, err := restore.OpenDir(e.WorkDir, e.Storage.Location(), id, keepTables)
	if err != nil {
		return nil, fmt.Errorf("task %s: %w", id, err)
	}
	return dir, nil
}
