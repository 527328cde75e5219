package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
)

// Partition is one partition of all the topics, from [Handler.Open] until it is
// closed. Use it only in the handler's functions and in those given to [Runner.Do].
type Partition struct {
	number int32
	store  *cairn.Store
	outbox *outbox
}

// Number returns the partition's number.
func (p *Partition) Number() int32 { return p.number }

// Store returns the store to declare states on, and to attach a sink to. The
// runner takes its checkpoints and closes it.
func (p *Partition) Store() *cairn.Store { return p.store }

// Emit sends a record, which from then on is the client's. It waits only if too many are
// unacknowledged. No later checkpoint completes before the record is acknowledged,
// so it is delivered at least once. If Kafka refuses it, the runner fails.
func (p *Partition) Emit(record *kgo.Record) error { return p.outbox.emit(record) }

// outbox counts the unacknowledged records between each cut and the next.
type outbox struct {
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

func newOutbox(ctx context.Context, fail context.CancelCauseFunc, client *kgo.Client) *outbox {
	return &outbox{ctx: ctx, fail: fail, client: client, unacknowledged: map[uint64]int{}}
}

func (o *outbox) emit(record *kgo.Record) error {
	if record == nil {
		return errors.New("the record to emit is nil")
	}
	o.mu.Lock()
	span := o.cuts
	o.unacknowledged[span]++
	o.mu.Unlock()
	o.client.Produce(o.ctx, record, func(record *kgo.Record, err error) {
		if err != nil {
			// It stays unacknowledged, so no checkpoint can ever cover it.
			o.fail(fmt.Errorf("emit a record to topic %q: %w", record.Topic, err))
			return
		}
		o.acknowledge(span)
	})
	return context.Cause(o.ctx)
}

func (o *outbox) acknowledge(span uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unacknowledged[span]--; o.unacknowledged[span] > 0 {
		return
	}
	delete(o.unacknowledged, span)
	if o.settled != nil {
		close(o.settled)
		o.settled = nil
	}
}

// cut returns a function that waits for every record so far, those of failed checkpoints too.
func (o *outbox) cut() func(context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	last := o.cuts
	o.cuts++
	return func(ctx context.Context) error {
		for settled := o.blocking(last); settled != nil; settled = o.blocking(last) {
			select {
			case <-settled:
			case <-o.ctx.Done():
				return context.Cause(o.ctx)
			case <-ctx.Done():
				return fmt.Errorf("emitted records are still unacknowledged: %w", ctx.Err())
			}
		}
		return nil
	}
}

// blocking returns what to wait on, or nil if all spans up to last are acknowledged.
func (o *outbox) blocking(last uint64) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	for span := range o.unacknowledged {
		if span <= last {
			if o.settled == nil {
				o.settled = make(chan struct{})
			}
			return o.settled
		}
	}
	return nil
}
