package task

import (
	"context"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/ref"
)

// Hooks lets a sink or a runner take part in the task's checkpoints. Any may be nil.
type Hooks struct {
	// Cut runs on the owner's goroutine just before a cut, and may still write state.
	// The cut is acknowledged only after wait, if not nil, has returned nil on another goroutine.
	Cut func(trigger checkpoint.Trigger, final bool) (wait func(context.Context) error, err error)
	// Completed hears of completed checkpoints, on any goroutine. It must not block.
	Completed func(ref.CheckpointID)
	// Health adds to the task's, on any goroutine. It must not block.
	Health func() error
	// Close runs once, after every wait has returned.
	Close func()
}

// AddHooks adds hooks for the rest of the task's life.
func (t *Task) AddHooks(hooks Hooks) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hooks = append(t.hooks, hooks)
}

func (t *Task) attached() []Hooks {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.hooks
}
