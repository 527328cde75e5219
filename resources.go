package cairn

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/statebackend"
)

// ResourceOptions sizes a Resources. The zero value gives the defaults.
type ResourceOptions struct {
	// Memory is the bytes for the caches and unwritten changes of all the stores together. The default is 256 MiB.
	Memory int64
	// Uploads is the number of uploads that may be under way at once. Bases get at
	// most half of them, as do savepoints, so that checkpoints keep moving. The default is 16.
	Uploads int
}

// Resources is a memory budget and an upload pool for any number of stores to
// share. It needs no closing, and any goroutine may use it.
type Resources struct {
	options ResourceOptions
	budget  *statebackend.Budget
	uploads *semaphore.Weighted
	// savepointUploads keeps a destination that hangs from taking all of uploads.
	savepointUploads *semaphore.Weighted
	// materializations bounds the runs at once; each uploads two files at a time.
	materializations *semaphore.Weighted
	opened           atomic.Uint64
}

// NewResources returns resources to set as Options.Resources. A negative size is refused when a store opens.
func NewResources(options ResourceOptions) *Resources {
	options.Memory, options.Uploads = cmp.Or(options.Memory, 256<<20), cmp.Or(options.Uploads, 16)
	return &Resources{
		options:          options,
		budget:           statebackend.NewBudget(options.Memory),
		uploads:          semaphore.NewWeighted(int64(options.Uploads)),
		savepointUploads: semaphore.NewWeighted(int64(max(1, options.Uploads/2))),
		materializations: semaphore.NewWeighted(int64(max(1, options.Uploads/4))),
	}
}

var processResources = sync.OnceValue(func() *Resources { return NewResources(ResourceOptions{}) })

func (r *Resources) validate() error {
	if r.options.Memory <= 0 || r.options.Uploads <= 0 {
		return fmt.Errorf("resources must come from NewResources, with no negative size: %+v", r.options)
	}
	return nil
}

// nextStagger returns a phase for one more store's materializations. Steps of the
// golden ratio spread any number of them evenly, and the first gets 0.
func (r *Resources) nextStagger() float64 {
	_, phase := math.Modf(float64(r.opened.Inc()-1) * math.Phi)
	return phase
}
