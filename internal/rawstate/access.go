package rawstate

import "github.com/cairn-state/cairn/internal/sys/guard"

// Guard is to be held for each call on the store or its states, but not while the
// program's callbacks and loop bodies run. A store with only one user needs none.
func (s *Store) Guard() *guard.Guard { return &s.guard }

// Guard is that of the state's store.
func (e *entry) Guard() *guard.Guard { return &e.store.guard }

// Freeze says that no checkpoint will hold any later write, and why. Reads go on.
// Any goroutine may call it.
func (s *Store) Freeze(cause error) { s.frozen.CompareAndSwap(nil, &cause) }

// Frozen returns the cause given to Freeze, or nil. Any goroutine may call it.
func (s *Store) Frozen() error {
	if cause := s.frozen.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Frozen is that of the state's store.
func (e *entry) Frozen() error { return e.store.Frozen() }

// EnterToWrite enters the guard, unless the store is frozen.
func (s *Store) EnterToWrite() error {
	if s.frozen.Load() != nil {
		return s.refuseWrite()
	}
	return s.guard.Enter()
}

// EnterToWrite is that of the state's store.
func (e *entry) EnterToWrite() error { return e.store.EnterToWrite() }

// refuseWrite prefers to say that a frozen store is closed or broken.
func (s *Store) refuseWrite() error {
	if err := s.guard.Enter(); err != nil {
		return err
	}
	defer s.guard.Leave()
	if s.err != nil {
		return s.err
	}
	return s.Frozen()
}
