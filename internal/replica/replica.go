// Package replica keeps a local copy of one task's state at the latest checkpoint of a location.
//
// One goroutine follows the head records, a round at a time. It applies new segments to a
// delegate, and then publishes a view of that, so readers never see a part of a checkpoint.
// Where the log does not go on from what it has, it builds another delegate beside the first.
package replica

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

var errPromoted = fmt.Errorf("the follower has been promoted: %w", statebackend.ErrClosed)

// Config says what to follow, and where to keep it.
type Config struct {
	Storage storage.Storage
	// Task and Parallelism choose the key groups, however the checkpoint divides them.
	Task        ref.TaskID
	Parallelism int
	// KeyGroups, unless 0, is the number that the checkpoints must have.
	KeyGroups int

	Provider statebackend.Provider
	// Dir is nil if the provider uses no disk. The replica closes it, unless it is promoted.
	Dir    *restore.Dir
	Budget *statebackend.Budget
	Logger *slog.Logger
}

// Replica is the copy. Any goroutine may call it.
type Replica struct {
	config Config
	// life ends, with the reason as its cause, at Close or once the replica has been promoted.
	life context.Context
	end  context.CancelCauseFunc
	// wake asks for a round now.
	wake mailbox.Signal
	// background counts the rebase, and the databases that are being closed.
	background  sync.WaitGroup
	soundTables sync.Map

	// turn is held by Promote and Close, and guards stop, which ends the following goroutine.
	turn chan struct{}
	stop func()

	// These belong to the following goroutine, and to the holder of turn once that has stopped.
	heads   *heads.Reader
	current *database
	rebase  *rebase

	mu sync.Mutex
	// version is what reads see. It is nil while there is no checkpoint.
	version *version
	// open has the databases that are in use, or being closed.
	open     []*database
	progress progress
}

// Start begins to follow in the background.
func Start(config Config) *Replica {
	r := &Replica{config: config, wake: mailbox.NewSignal(), turn: make(chan struct{}, 1), heads: heads.NewReader(config.Storage)}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.progress.changed, r.progress.Confirmed = make(chan struct{}), time.Now()
	config.Budget.Join()
	r.resume()
	return r
}

func (r *Replica) resume() {
	ctx, cancel := context.WithCancel(r.life)
	var following sync.WaitGroup
	following.Go(func() { r.follow(ctx) })
	r.stop = func() {
		cancel()
		following.Wait()
	}
}

// Err returns nil until the replica is closed or promoted.
func (r *Replica) Err() error { return context.Cause(r.life) }

// setCurrent replaces the current database. d may be nil.
func (r *Replica) setCurrent(d *database) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d != nil {
		r.open = append(r.open, d)
		r.progress.Copies++
	}
	if r.current != nil {
		r.leave(r.current)
	}
	r.current = d
}

// leave closes a database after its last user, off that one's goroutine. It needs the mutex.
func (r *Replica) leave(d *database) {
	if d.users--; d.users > 0 || !slices.Contains(r.open, d) {
		return
	}
	r.background.Go(func() {
		d.close()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.open = slices.DeleteFunc(r.open, func(other *database) bool { return other == d })
	})
}

// Promote brings the copy to config.Parts, and hands it over as restore.Open would have made it,
// with the working directory. If it cannot be brought there, the replica goes on following.
func (r *Replica) Promote(ctx context.Context, lineage ref.Lineage, config changelog.Config) (*restore.Keyed, *restore.Dir, error) {
	if err := restore.CheckFormat(r.config.Provider, config.Parts); err != nil {
		return nil, nil, err
	}
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
	if err := r.Err(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.life, func() { cancel(r.Err()) })()

	r.stop()
	to := position{lineage: lineage, groups: config.Groups, parts: config.Parts}
	if _, err := r.reach(ctx, to, 0); err != nil {
		r.resume()
		return nil, nil, err
	}
	d := r.current
	r.shutDown(errPromoted, d)
	config.Delegate, config.Replayed = d.delegate, true
	backend, err := changelog.Open(ctx, config)
	if err != nil {
		d.close()
		return nil, r.config.Dir, err
	}
	return &restore.Keyed{Backend: backend, Delegate: d.delegate, Kept: d.sharedWith(to), ReusedBytes: d.delegate.Stats().DiskBytes}, r.config.Dir, nil
}

// Close removes the copy. Reads under way then give statebackend.ErrClosed.
func (r *Replica) Close() error {
	r.end(statebackend.ErrClosed)
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	if r.stop == nil {
		return nil
	}
	r.stop()
	r.shutDown(statebackend.ErrClosed, nil)
	if r.config.Dir == nil {
		return nil
	}
	return r.config.Dir.Close()
}

// shutDown closes every database but one, which may be nil, whoever is reading them.
func (r *Replica) shutDown(cause error, spared *database) {
	r.end(cause)
	r.dropRebase()
	r.publish(nil)
	r.mu.Lock()
	open := r.open
	r.open, r.stop = nil, nil
	r.mu.Unlock()
	for _, d := range open {
		if d != spared {
			d.close()
		}
	}
	r.background.Wait()
	offheap.Of(r.config.Budget).Cool()
	r.config.Budget.Leave()
}
