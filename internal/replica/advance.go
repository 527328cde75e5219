package replica

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
)

// leadsTo reports whether advance can reach a position. d may be nil.
func (d *database) leadsTo(to position) bool {
	if d == nil || d.spoiled {
		return false
	}
	_, ok := d.at.routeTo(to)
	return ok
}

// advance applies the segments up to a position that d leads to. If ctx ends or the storage fails,
// it stops between two batches and can go on later. If abandon ends, it stops at once.
func (d *database) advance(ctx, abandon context.Context, to position) error {
	route, _ := d.at.routeTo(to)
	// The gaps come first, so that later segments are read whole, and checked as they are.
	err := d.verify(ctx, route.gaps())
	if err == nil {
		route, err = d.apply(ctx, abandon, route, route.gaps())
	}
	if err == nil {
		_, rest := route.split()
		route, err = d.apply(ctx, abandon, route, rest)
	}
	if err == nil {
		d.at = to
	} else if _, damaged := errors.AsType[*ref.DamageError](err); damaged && len(route.gaps()) > 0 {
		d.spoiled = true // it may hold a part of the wrong segment
	}
	return err
}

// apply takes the next segments of a route, and returns how far it came even after an error.
func (d *database) apply(ctx, abandon context.Context, r route, next []ref.Part) (route, error) {
	// A database that is being built beside this one has the other half of the memory.
	log := replay.NewLog(next, offheap.Of(d.config.Budget).Sequential, d.config.Budget.Changelog()/2)
	err := log.Download(ctx, d.config.Storage, func(_ context.Context, batch replay.Batch) error {
		if err := replay.Apply(abandon, d.delegate, batch.Segments); err != nil {
			d.spoiled = true
			return err
		}
		for _, groups := range batch.Groups {
			r = r.pass(groups)
		}
		d.at.parts, _ = r.split()
		return nil
	})
	return r, err
}

// verify reads segments whole. The rest of one cannot show that it is stored under the wrong name.
func (d *database) verify(ctx context.Context, parts []ref.Part) error {
	const requests = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requests)
	seen := map[ref.Object]bool{}
	for _, part := range parts {
		for _, s := range part.Log {
			if !seen[s.Object] {
				seen[s.Object] = true
				group.Go(func() error { return objects.Download(ctx, d.config.Storage, s.Object, io.Discard) })
			}
		}
	}
	return group.Wait()
}
