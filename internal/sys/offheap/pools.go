package offheap

import (
	"sync"

	"github.com/cairn-state/cairn/statebackend"
)

// A pool usually keeps 1/warmShare of its budget's part for delegates warm, up to maxWarm.
const warmShare, maxWarm = 8, 6 << 20

// Pools is the memory of one budget. The zero value lends from the Go heap, and can only Alloc and Free.
type Pools struct {
	// Random is for memory that is used in no order, and gains from huge pages.
	Random *Pool
	// Sequential is for the rest. Its buffers' spare capacity costs no memory.
	Sequential *Pool
}

// budgetSlot is where a budget keeps its pools.
type budgetSlot struct {
	made sync.Once
	Pools
}

// Of returns the pools that the stores of a budget share, and no others.
func Of(budget *statebackend.Budget) Pools {
	slot := statebackend.Shared[budgetSlot](budget)
	slot.made.Do(func() {
		warm := warmth{usual: int(min(budget.Delegates()/warmShare, maxWarm))}
		slot.Pools = Pools{Random: &Pool{huge: true, warm: warm}, Sequential: &Pool{warm: warm}}
	})
	return slot.Pools
}

// Cool gives back the memory that a budget's pools keep warm. A user calls it
// after its last Free, since it may be the budget's last.
func (p Pools) Cool() {
	for _, pool := range []*Pool{p.Random, p.Sequential} {
		pool.mu.Lock()
		pool.warm.spare = 0
		pool.coolTo(0)
		pool.mu.Unlock()
	}
}
