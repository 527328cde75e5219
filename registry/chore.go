package registry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/sys/mailbox"
)

const sweepEvery = time.Minute

// chore is background work that is repeated, and retried when it fails.
type chore struct {
	do   func(context.Context) error
	wake mailbox.Signal
	// err is the result of the latest round that was not cut short.
	err atomic.Error
}

func newChore(do func(context.Context) error) *chore {
	return &chore{do: do, wake: mailbox.NewSignal()}
}

// repeat does a round at once, whenever it is woken, and each minute, when it first calls onTick.
func (c *chore) repeat(ctx context.Context, onTick func()) {
	ticks := time.NewTicker(sweepEvery)
	defer ticks.Stop()
	retry := backoff.NewExponentialBackOff()
	for {
		wake, again := c.wake, (<-chan time.Time)(nil)
		if err := c.once(ctx); err != nil {
			wake, again = nil, time.After(retry.NextBackOff())
		} else {
			retry.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
			onTick()
		case <-wake:
		case <-again:
		}
	}
}

func (c *chore) once(ctx context.Context) error {
	err := c.do(ctx)
	if ctx.Err() == nil {
		c.err.Store(err)
	}
	return err
}
