package cairn

import (
	"context"

	"github.com/cairn-state/cairn/internal/task"
)

// Hooks lets a sink or a runner take part in a store's checkpoints. Any function may be nil.
type Hooks struct {
	// Cut runs on the owner's goroutine just before each cut, and may still write
	// state. If it returns a wait function, the cut completes only after that has
	// returned nil, on another goroutine. Either error fails the checkpoint.
	// final marks the cut of Finish, whose trigger has the first ID that can include it.
	Cut func(trigger Trigger, final bool) (wait func(context.Context) error, err error)
	// Completed is told of completed checkpoints, on any goroutine, and must not
	// block or call the job. It may miss one or hear two out of order; each covers all before it.
	Completed func(CheckpointID)
	// Drain is called by a standalone store's Finish or stop, after the last
	// checkpoint, and returns once all that the checkpoint covers has taken effect.
	Drain func(context.Context, CheckpointID) error
	// Health adds to the store's Health. Any goroutine may call it, and it must not block.
	Health func() error
	// Close is called once by the store's Close, after every wait function has returned.
	Close func()
}

// NextCut returns the lowest ID that the store's next cut can have, and so the
// first checkpoint that can include a write made now.
func (s *Store) NextCut() CheckpointID { return s.task.NextCut() }

// AddHooks adds hooks for the rest of the store's life.
func (s *Store) AddHooks(hooks Hooks) {
	s.task.AddHooks(task.Hooks{Cut: hooks.Cut, Completed: hooks.Completed, Health: hooks.Health, Close: hooks.Close})
	if hooks.Drain != nil {
		s.drains = append(s.drains, hooks.Drain)
	}
}
