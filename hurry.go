package cairn

import (
	"sync"

	"github.com/cairn-state/cairn/internal/sys/rightofway"
)

// hurry holds the right of way for a task's latest checkpoint. Any goroutine may call it.
type hurry struct {
	way *rightofway.Way

	mu      sync.Mutex
	id      CheckpointID
	release func() // nil before the first
}

// begin is called at a cut.
func (h *hurry) begin(id CheckpointID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.release != nil {
		defer h.release()
	}
	h.id, h.release = id, h.way.Claim()
}

// end is called for a checkpoint that has completed or been aborted.
func (h *hurry) end(id CheckpointID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.release != nil && id >= h.id {
		h.release()
	}
}
