package cairn

import (
	"sync"

	"github.com/cairn-state/cairn/internal/sys/rightofway"
)

// wayClaim holds the right of way for a task's latest checkpoint. Any goroutine may call it.
type wayClaim struct {
	way *rightofway.Way

	mu      sync.Mutex
	id      CheckpointID
	release func() // nil before the first
}

// begin is called at a cut.
func (c *wayClaim) begin(id CheckpointID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.release != nil {
		defer c.release()
	}
	c.id, c.release = id, c.way.Claim()
}

// end is called for a checkpoint that has completed or been aborted.
func (c *wayClaim) end(id CheckpointID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.release != nil && id >= c.id {
		c.release()
	}
}
