package lsm

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/statebackend"
)

// view is a Pebble snapshot: a sequence number whose values compactions keep.
type view struct {
	d        *delegate
	snapshot *pebble.Snapshot
}

func (d *delegate) View() (statebackend.View, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.busy.Done()
	v := view{d: d, snapshot: d.db.NewSnapshot()}
	d.views.add(v.snapshot)
	return v, nil
}

func (v view) NewReader() statebackend.Reader { return v.d.newReader(v.snapshot) }

func (v view) Close() error { return v.d.views.close(v.snapshot) }

// viewSet closes each snapshot once, and before the database. Any goroutine may call it.
type viewSet struct {
	mu   sync.Mutex
	open map[*pebble.Snapshot]bool
}

func (s *viewSet) add(snapshot *pebble.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*pebble.Snapshot]bool{}
	}
	s.open[snapshot] = true
}

func (s *viewSet) close(snapshot *pebble.Snapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.open[snapshot] {
		return nil
	}
	delete(s.open, snapshot)
	return snapshot.Close()
}

func (s *viewSet) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for snapshot := range s.open {
		_ = snapshot.Close() // It never fails.
	}
	s.open = nil
}
