package cairn

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
)

// spills lets cuts share the object with their large operator state for as long as that does not change.
type spills struct {
	mu sync.Mutex
	// latest is that of the latest cut. No other's object is held.
	latest *spill
}

// spill is the operator state of some cuts in a row.
type spill struct {
	lists []taskstate.List
	// headers and object stand for lists, once those are stored.
	headers []taskstate.List
	object  *ref.Object
}

// at returns the spill for a cut. Call it before taking the cut's holdings.
func (s *spills) at(holder *registry.Holder, lists []taskstate.List) *spill {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.latest; last != nil && last.object != nil {
		if slices.EqualFunc(last.lists, lists, sameList) {
			return last
		}
		holder.Release(*last.object)
	}
	s.latest = &spill{lists: lists}
	return s.latest
}

func sameList(a, b taskstate.List) bool {
	return a.Name == b.Name && a.Mode == b.Mode && a.Inherited == b.Inherited && slices.EqualFunc(a.Elements, b.Elements, bytes.Equal)
}

// store returns state with its operator state in an object, if that is large. Any goroutine may call it.
func (s *spills) store(ctx context.Context, holder *registry.Holder, of *spill, state manifests.TaskState) (manifests.TaskState, error) {
	// Cuts share a spill only once it has its object, which then never changes.
	if of.object != nil {
		state.Unkeyed.Lists, state.Spilled = of.headers, of.object
		return state, nil
	}
	state, err := state.Spill(ctx, holder.Put)
	if err != nil || state.Spilled == nil {
		return state, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if of.headers, of.object = state.Unkeyed.Lists, state.Spilled; of != s.latest {
		holder.Release(*of.object)
	}
	return state, nil
}
