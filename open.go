package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/message"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/receipts"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
)

// OpenTask restores a task whose job is in another process. options must lead to
// the job's location; its Start, KeyGroups and Checkpoints are not used.
// send is to carry each report to [Job.Receive]. Any goroutine may call it, the
// owner's too, so it should not block for long.
func OpenTask(ctx context.Context, options Options, assignment Assignment, send func(Report)) (*Store, error) {
	return openTask(ctx, options, assignment, send, nil)
}

func openTask(ctx context.Context, options Options, assignment Assignment, send func(Report), from *Follower) (*Store, error) {
	if send == nil {
		return nil, errors.New("a task needs a way to send reports")
	}
	env, err := newEnvironment(options)
	if err = cmp.Or(err, sealed.Open(assignment).Validate()); err != nil {
		return nil, err
	}
	return openStore(ctx, env, sealed.Open(assignment), func(report message.Report) { send(sealed.In[Report](report)) }, from)
}

// openStore takes over the local copy of a follower, unless from is nil.
func openStore(ctx context.Context, env *environment, a message.Assignment, send func(message.Report), from *Follower) (*Store, error) {
	started := time.Now()
	s := &Store{
		keeper: receipts.Keep(&env.receipts),
		env:    env, send: send,
		info: Info{
			Task: a.Task, Parallelism: a.Parallelism, KeyGroups: a.KeyGroups, Groups: a.Groups(), Attempt: a.Attempt,
			Lineage: a.Lineage, Restored: a.Restored, Finished: a.State.Finished, Unaligned: a.Unaligned,
		},
		due:       mailbox.NewSignal(),
		wayClaim:  wayClaim{way: rightofway.Of(env.Resources.budget)},
		nextCut:   a.FirstCut,
		inFlight:  map[CheckpointID]*cut{},
		completed: a.Restored,
	}
	if err := s.restore(ctx, a, from); err != nil {
		return nil, fmt.Errorf("restore task %s: %w", a.Task, errors.Join(err, s.release()))
	}
	s.materializer.CatchUp(ctx)
	s.life, s.end = context.WithCancelCause(context.Background())
	s.handle, s.restoreTime = rawstate.Embed(s.states), time.Since(started)
	return s, nil
}

// restore builds the store's layers from the bottom up. After an error, call release.
func (s *Store) restore(ctx context.Context, a message.Assignment, from *Follower) error {
	env := s.env
	location, logger := env.pooled(env.Storage, env.Resources.uploads), env.Logger.With("task", a.Task.String())
	s.holder = registry.NewHolder(location, a.Attempt, a.State.Objects())
	state, err := a.State.Unspill(ctx, location)
	if err != nil {
		return err
	}
	if a.State.Spilled != nil {
		s.holder.Release(*a.State.Spilled)
	}
	config := changelog.Config{
		Groups: a.Groups(), Parts: state.Parts, Storage: location, Objects: s.holder,
		Budget: env.Resources.budget, WriteTimeout: env.WriteTimeout, Logger: logger,
		// Only a write or a cut seals, and there is none before the store is open.
		OnSeal: func() { s.materializer.Wake() },
	}
	if from != nil {
		s.keyed, s.dir, err = from.replica.Promote(ctx, a.Lineage, config)
	} else if s.dir, err = env.openWorkDir(a.Task); err == nil {
		s.keyed, err = restore.Open(ctx, env.Delegate, s.dir, config)
	}
	if err != nil {
		return err
	}
	if err := s.startMaterializer(state, logger); err != nil {
		return err
	}
	s.states, err = rawstate.New(rawstate.Config{
		Keyed: s.keyed.Backend, KeyGroups: a.KeyGroups, Groups: a.Groups(),
		Now: env.Clock, Restored: state.Unkeyed, Wake: s.due.Raise,
	})
	return err
}

func (s *Store) startMaterializer(restored manifests.TaskState, logger *slog.Logger) (err error) {
	env, listener := s.env, s.env.Listener
	config := materializer.Config{
		Policy: env.Materialize, Backend: s.keyed.Backend, Objects: s.holder, Format: env.Delegate.Format(),
		Next: restored.NextMaterialization, Schedule: restored.Schedule, Restored: s.keyed.Kept,
		Stagger: env.Resources.nextStagger(), Slots: env.Resources.materializations, Logger: logger,
		OnFold: s.reportHoldings,
		OnResult: func(result materializer.Result) {
			if errors.Is(result.Err, ErrMaterializationGaveUp) {
				s.due.Raise() // so that an idle owner learns of it
			}
			if listener.MaterializationEnded != nil {
				env.events.Post(func() { listener.MaterializationEnded(s.info.Task, result) })
			}
		},
		OnOverdue: func(overdue *OverdueError) {
			if listener.MaterializationOverdue != nil {
				env.events.Post(func() { listener.MaterializationOverdue(s.info.Task, overdue) })
			}
		},
	}
	if s.dir != nil {
		var needed ref.Base
		for _, part := range restored.Parts {
			if part.Base != nil {
				needed.Files = append(needed.Files, part.Base.Files...)
			}
		}
		s.dir.KeepOnly(needed)
		config.Tables = s.dir
	}
	s.materializer, err = materializer.Start(config)
	return err
}
