package changelog

import (
	"context"
	"math"
)

// CaptureTidied is Capture for a base. The delegate may first get rid of dead bytes,
// but only until ctx ends or anything else is to be fed to it. Until the snapshot has been
// taken, writes slow down while the log is over maxLog bytes, so that they cannot outrun their bases.
func (b *Backend) CaptureTidied(ctx context.Context, maxLog int64) (*Capture, error) {
	return b.capture(maxLog, func() error {
		ctx, hurry := context.WithCancel(ctx)
		defer hurry()
		b.mu.Lock()
		busy := len(b.mu.feed.waiting) > 0
		b.mu.feed.hurry = hurry
		b.mu.Unlock()
		if busy {
			return nil
		}
		if err := b.maintain(ctx, b.config.Delegate.Tidy); ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// Purge waits until the log so far is stored, and the delegate's files hold only live entries.
// A base that is captured afterwards frees all that holds any other. Only the owner may call it.
func (b *Backend) Purge(ctx context.Context) error {
	cut, err := b.Cut()
	if err != nil {
		return err
	}
	capture, err := b.capture(math.MaxInt64, func() error { return b.maintain(ctx, b.config.Delegate.Purge) })
	if err != nil {
		return err
	}
	snapshot, err := capture.Wait(ctx)
	if err == nil {
		err = snapshot.Close()
	}
	if err == nil {
		_, err = cut.Wait(ctx)
	}
	return err
}

// maintain runs on the feeder. An error breaks the backend, unless the work was called off.
func (b *Backend) maintain(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.ctx, cancel)()
	err := work(ctx)
	if err != nil && ctx.Err() == nil {
		return b.fail(err)
	}
	return err
}
