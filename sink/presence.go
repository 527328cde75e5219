package sink

import (
	"context"
	"sync"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/sink/internal/contact"
)

// presence tells a writer whether its sink has a committer. Any goroutine may call it.
type presence struct {
	name string
	// asked is closed by the first request that reaches the writer.
	asked chan struct{}
	heard func()
	// dueSince is when the first checkpoint completed, which has a committer ask every writer.
	dueSince atomic.Pointer[time.Time]
}

func newPresence(name string) *presence {
	asked := make(chan struct{})
	return &presence{name: name, asked: asked, heard: sync.OnceFunc(func() { close(asked) })}
}

func (p *presence) completed(cairn.CheckpointID) { p.dueSince.CompareAndSwap(nil, new(time.Now())) }

// health gives ErrNoCommitter while the first request is overdue.
func (p *presence) health() error {
	select {
	case <-p.asked:
	default:
		if since := p.dueSince.Load(); since != nil && time.Since(*since) >= contact.Patience {
			return named(p.name, ErrNoCommitter)
		}
	}
	return nil
}

// await keeps a standalone store from finishing as if its output were committed.
func (p *presence) await(ctx context.Context, _ cairn.CheckpointID) error {
	select {
	case <-p.asked:
		return nil
	case <-time.After(contact.Patience):
		return named(p.name, ErrNoCommitter)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inform returns a wait function, or nil, whose context says whether the writer has been asked.
func (p *presence) inform(wait func(context.Context) error) func(context.Context) error {
	if wait == nil {
		return nil
	}
	return func(ctx context.Context) error { return wait(contact.With(ctx, p.asked)) }
}
