package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cairn-state/cairn/storage"
)

const (
	// maxPurges is how many failed savepoints are watched for late uploads, and
	// watchFor how long. The destination is the user's, who may have removed it.
	maxPurges = 8
	watchFor  = time.Hour
)

// purges is the failed savepoints whose files must go. Any goroutine may call it.
type purges struct {
	mu      sync.Mutex
	watched []*purge
}

type purge struct {
	destination storage.Storage
	prefix      string
	until       time.Time
	// tidied is set once the files have been deleted. Later rounds only look for
	// late uploads, so their failures are not reported. The list's mutex guards it.
	tidied bool
}

func (p *purges) add(destination storage.Storage, prefix string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	added := &purge{destination: destination, prefix: prefix, until: time.Now().Add(watchFor)}
	p.watched = append(p.watched[max(0, len(p.watched)-maxPurges+1):], added)
}

// run deletes the files that are at the watched destinations now.
func (p *purges) run(ctx context.Context) error {
	p.mu.Lock()
	p.watched = slices.DeleteFunc(p.watched, func(w *purge) bool { return time.Now().After(w.until) })
	watched := slices.Clone(p.watched)
	p.mu.Unlock()

	var failures []error
	for _, w := range watched {
		names, err := listNames(ctx, w.destination, w.prefix)
		if len(names) > 0 {
			err = w.destination.Delete(ctx, names...)
		}
		p.mu.Lock()
		if w.tidied = w.tidied || err == nil; !w.tidied {
			failures = append(failures, fmt.Errorf("delete the files of a failed savepoint at %s: %w", w.destination.Location(), err))
		}
		p.mu.Unlock()
	}
	return errors.Join(failures...)
}
