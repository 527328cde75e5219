package lsm

import (
	"context"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"
)

// scheduler admits the compactions of one database. Unlike Pebble's own it
// shares a limit with other databases, stops at a fault, and costs no goroutine
// or timer while idle. It admits none before start, so that restored tables
// stay as they are until something is written.
//
// Pebble may call it under its own lock, so only grant calls back in.
type scheduler struct {
	ctx      context.Context
	cancel   context.CancelFunc
	slots    *semaphore.Weighted
	db       pebble.DBForCompaction
	granters sync.WaitGroup

	mu       sync.Mutex
	started  bool
	wanted   bool // The database has been refused, and will not ask again.
	granting bool
	running  int
}

func newScheduler(ctx context.Context, slots *semaphore.Weighted) *scheduler {
	s := &scheduler{slots: slots}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *scheduler) start() { s.update(func() { s.started = true }) }

// update makes a change, and then queues for a slot if one is wanted and can be used.
func (s *scheduler) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.wanted && !s.granting && s.mayRun() {
		s.wanted, s.granting = false, true
		s.granters.Go(s.grant)
	}
}

func (s *scheduler) mayRun() bool {
	return s.started && s.ctx.Err() == nil && s.running < s.db.GetAllowedWithoutPermission()
}

func (s *scheduler) grant() {
	if s.slots.Acquire(s.ctx, 1) != nil {
		return
	}
	s.update(func() { s.running++ })
	accepted := s.db.Schedule(s)
	if !accepted {
		s.Done()
	}
	// A database counts as waiting until it has turned a slot down.
	s.update(func() { s.wanted, s.granting = s.wanted || accepted, false })
}

func (s *scheduler) Register(_ int, db pebble.DBForCompaction) { s.db = db }

func (s *scheduler) Unregister() {
	s.update(s.cancel)
	s.granters.Wait()
}

func (s *scheduler) TrySchedule() (granted bool, handle pebble.CompactionGrantHandle) {
	s.update(func() {
		if granted = s.mayRun() && s.slots.TryAcquire(1); granted {
			s.running++
		} else {
			s.wanted = true
		}
	})
	return granted, s
}

func (s *scheduler) UpdateGetAllowedWithoutPermission() { s.update(func() {}) }

func (s *scheduler) Done() {
	s.slots.Release(1)
	s.update(func() { s.running-- })
}

func (*scheduler) Started()                                          {}
func (*scheduler) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*scheduler) CumulativeStats(pebble.CompactionGrantHandleStats) {}
