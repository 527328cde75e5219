package kafka

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/kafka/internal/publish"
)

// direct sends emitted records at once, for Options.AtLeastOnce. It counts
// the unacknowledged records between each cut and the next.
type direct struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	client *kgo.Client

	mu   sync.Mutex
	cuts uint64
	// unacknowledged is keyed by the number of cuts before a record, and holds no zero.
	unacknowledged map[uint64]int
	// settled, if someone waits, is closed when a count reaches zero.
	settled chan struct{}
}

func newDirect(ctx context.Context, fail context.CancelCauseFunc, client *kgo.Client) *direct {
	return &direct{ctx: ctx, fail: fail, client: client, unacknowledged: map[uint64]int{}}
}

func (d *direct) send(record *kgo.Record, cause publish.Cause) error {
	d.mu.Lock()
	span := d.cuts
	d.unacknowledged[span]++
	d.mu.Unlock()
	d.client.Produce(d.ctx, record, func(record *kgo.Record, err error) {
		if err != nil {
			// It stays unacknowledged, so no checkpoint can ever cover it.
			d.fail(newResultError(record, cause, err))
			return
		}
		d.acknowledge(span)
	})
	return context.Cause(d.ctx)
}

func (d *direct) acknowledge(span uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unacknowledged[span]--; d.unacknowledged[span] > 0 {
		return
	}
	delete(d.unacknowledged, span)
	if d.settled != nil {
		close(d.settled)
		d.settled = nil
	}
}

// cut returns a function that waits for every record so far, those of failed checkpoints too.
func (d *direct) cut() func(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.cuts
	d.cuts++
	return func(ctx context.Context) error {
		for settled := d.blocking(last); settled != nil; settled = d.blocking(last) {
			select {
			case <-settled:
			case <-d.ctx.Done():
				return context.Cause(d.ctx)
			case <-ctx.Done():
				return fmt.Errorf("emitted records are still unacknowledged: %w", ctx.Err())
			}
		}
		return nil
	}
}

// blocking returns what to wait on, or nil if all spans up to last are acknowledged.
func (d *direct) blocking(last uint64) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	for span := range d.unacknowledged {
		if span <= last {
			if d.settled == nil {
				d.settled = make(chan struct{})
			}
			return d.settled
		}
	}
	return nil
}
