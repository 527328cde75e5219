package cairn

import "context"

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
	// It runs on another goroutine, and Close waits only two seconds for all of that.
	Close func()
}

// AddHooks adds hooks for the rest of the store's life.
func (s *Store) AddHooks(hooks Hooks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks = append(s.hooks, hooks)
}

func (s *Store) attached() []Hooks {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hooks
}
