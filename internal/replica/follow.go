package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	// The head is read looksPerCheckpoint times for each checkpoint, within these bounds on the pause.
	looksPerCheckpoint          = 4
	shortestPause, longestPause = 10 * time.Millisecond, time.Second

	firstRetryDelay, maxRetryDelay = 100 * time.Millisecond, 10 * time.Second
)

// follow makes rounds until ctx ends.
func (r *Replica) follow(ctx context.Context) {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = firstRetryDelay, maxRetryDelay
	retry.Reset()
	for {
		round, began := r.beginRound()
		err := r.round(ctx, round, began)
		if ctx.Err() != nil {
			return
		}
		pause := r.pace() - time.Since(began)
		if err != nil {
			r.fail(round, err)
			r.config.Logger.Warn("the follower could not catch up", "error", err)
			pause = retry.NextBackOff()
		} else if r.Status().Err == nil {
			retry.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-time.After(pause):
		}
	}
}

// round copies the latest checkpoint, or a later one if clean-up overtakes it.
func (r *Replica) round(ctx context.Context, round uint64, began time.Time) error {
	head, err := r.newest(ctx)
	for err == nil {
		failure := r.copyLatest(ctx, head, round, began)
		damage, damaged := errors.AsType[*ref.DamageError](failure)
		if !damaged {
			return failure
		}
		if _, stored := objectname.Writer(damage.Object); !stored {
			return failure
		}
		// Without the head, the failure must not pass for damage.
		if head, err = r.newest(ctx); err == nil && names(head.Latest(), damage.Object) {
			return failure
		}
	}
	return err
}

// newest returns an empty head for a location that has none.
func (r *Replica) newest(ctx context.Context) (*heads.Head, error) {
	head, err := r.heads.Newest(ctx)
	if errors.Is(err, sentinel.ErrNoState) {
		return &heads.Head{}, nil
	}
	return head, err
}

func names(manifest *manifests.Manifest, name string) bool {
	return manifest != nil && slices.ContainsFunc(slices.Collect(manifest.Objects()), func(o ref.Object) bool { return o.Name == name })
}

func (r *Replica) copyLatest(ctx context.Context, head *heads.Head, round uint64, began time.Time) error {
	latest := head.Latest()
	r.sight(latest)
	if latest == nil {
		// While a savepoint is being copied in, the former checkpoint is better than none.
		if _, importing := head.Importing(); !importing {
			r.publish(nil)
			r.dropRebase()
			r.setCurrent(nil)
			r.keepTables(nil)
		}
		r.confirm(began)
		r.settle(round)
		return nil
	}
	v, err := r.plan(ctx, latest)
	if err != nil {
		return err
	}
	rebaseErr, err := r.reach(ctx, v.position, round)
	if err == nil {
		err = r.show(v)
	}
	if err != nil {
		return err
	}
	r.confirm(began)
	switch {
	case r.current.hasTablesOf(v.position):
		r.settle(round)
		return nil
	case rebaseErr != nil:
		return rebaseErr
	case r.rebase == nil:
		r.startRebase(v.position, round)
	default:
		r.rebase.goal.Store(&v.position)
	}
	r.settle(r.current.round)
	return nil
}

// plan returns the task's share of a checkpoint, as a version that has no view yet.
func (r *Replica) plan(ctx context.Context, manifest *manifests.Manifest) (*version, error) {
	// Only this goroutine writes r.version.
	if v := r.version; v != nil && v.ID == manifest.ID && v.Lineage == manifest.Lineage {
		return &version{Checkpoint: v.Checkpoint, position: v.position}, nil
	}
	if err := r.config.fit(manifest); err != nil {
		return nil, err
	}
	task, parallelism := r.config.Task, r.config.Parallelism
	states, err := manifest.Plan(ctx, r.config.Storage, task.Operator, parallelism)
	if err != nil {
		return nil, err
	}
	state, groups := states[task.Index], statebackend.GroupsOf(task.Index, manifest.KeyGroups, parallelism)
	return &version{
		Checkpoint: Checkpoint{ID: manifest.ID, Lineage: manifest.Lineage, Time: manifest.Time, KeyGroups: manifest.KeyGroups, Groups: groups, Unkeyed: state.Unkeyed},
		position:   position{lineage: manifest.Lineage, groups: groups, parts: state.Parts},
	}, restore.CheckFormat(r.config.Provider, state.Parts)
}

func (c *Config) fit(manifest *manifests.Manifest) error {
	var operators []string
	for _, operator := range manifest.Operators {
		operators = append(operators, operator.Name)
	}
	switch {
	case manifest.KeyGroupFunction != statebackend.KeyGroupFunction:
		return fmt.Errorf("%w: its keys were grouped by %q, and this release uses %q", ref.ErrIncompatible, manifest.KeyGroupFunction, statebackend.KeyGroupFunction)
	case manifest.KeyGroups != cmp.Or(c.KeyGroups, manifest.KeyGroups):
		return fmt.Errorf("%w: it has %d key groups, not %d", ref.ErrIncompatible, manifest.KeyGroups, c.KeyGroups)
	case !slices.Contains(operators, c.Task.Operator):
		return fmt.Errorf("%w: checkpoint %d has the operators %q, and not %q", ref.ErrIncompatible, manifest.ID, operators, c.Task.Operator)
	}
	return nil
}
