package changelog

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/ref"
)

// Fold keeps the log short while no new base may be stored. It replaces the stored segments that no cut
// has named with ones that hold each key once, and releases them. They must take at least minSize, and twice
// the last fold's result or, in the first fold after a cut, twice the state. A cut ends it with context.Canceled.
// Writes slow down once they have added a quarter as much, or each fold could be longer than the last.
// It reports whether it folded. One goroutine at a time may call it.
func (b *Backend) Fold(ctx context.Context, minSize int64) (folded bool, err error) {
	if b.config.Storage == nil {
		return false, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	delegate := b.config.Delegate.Stats()
	stateSize := *cmp.Or(delegate.TidyBytes, &delegate.DiskBytes)
	b.mu.Lock()
	first, old := b.mu.log.beginFold(minSize, stateSize, cancel)
	b.mu.Unlock()
	if len(old) == 0 {
		return false, nil
	}

	stored, err := b.storeFolded(ctx, old)
	b.mu.Lock()
	b.mu.log.maxDuringFold = 0
	if folded = err == nil && b.mu.log.named <= first; folded {
		b.mu.log.fold(first, len(old), stored)
	}
	b.mu.Unlock()
	if folded {
		b.config.Objects.Release(old...)
		return true, nil
	}
	b.config.Objects.Release(stored...)
	return false, errors.Join(err, ctx.Err())
}

func (b *Backend) storeFolded(ctx context.Context, log []ref.Object) ([]ref.Object, error) {
	memory := int64(b.fullShare() / 4)
	b.withTable(func() { b.downloaded = memory })
	defer b.withTable(func() { b.downloaded = 0 })
	folder := replay.Folder{Storage: b.config.Storage, Objects: b.config.Objects, Pool: b.pools.Sequential, Memory: memory}
	return folder.Fold(ctx, log, b.config.Groups)
}

// name fixes the log so far, for a cut or a capture, and calls off a fold.
func (h *history) name() ref.Position {
	if h.named, h.foldAt = h.end, 0; h.stopFold != nil {
		h.stopFold()
	}
	return h.end
}

// beginFold returns the stored segments that follow the named ones, if they are worth a fold.
// The delegate's size counts overwritten values too, so it serves only until a fold has measured what has changed since the cut.
func (h *history) beginFold(minSize, stateSize int64, stop func()) (first ref.Position, log []ref.Object) {
	var size int64
	first = max(h.named, h.origin)
	for _, u := range h.uploads[min(int(first-h.origin), len(h.uploads)):] {
		if !u.stored {
			break
		}
		log, size = append(log, u.object), size+u.size
	}
	if size < max(minSize, cmp.Or(h.foldAt, 2*stateSize)) || len(log) < 2 {
		return first, nil
	}
	h.stopFold, h.foldAt = stop, 2*size // unless it succeeds
	h.maxDuringFold = h.bytes + size/4
	return first, log
}

// outrunsFold reports whether the log has grown too long while it is being folded.
func (h *history) outrunsFold() bool { return h.maxDuringFold > 0 && h.bytes > h.maxDuringFold }

// fold puts objects in place of count segments that nothing names, and renumbers those after them.
func (h *history) fold(first ref.Position, count int, objects []ref.Object) {
	at := int(first - h.origin)
	folded := make([]*upload, len(objects))
	h.foldAt = 1 // an empty result is a measure too
	for i, object := range objects {
		folded[i] = &upload{size: object.Size, object: object, stored: true}
		h.bytes, h.foldAt = h.bytes+object.Size, h.foldAt+2*object.Size
	}
	for _, u := range h.uploads[at : at+count] {
		h.bytes -= u.size
	}
	h.uploads = slices.Concat(h.uploads[:at], folded, h.uploads[at+count:])
	for i, u := range h.uploads[at:] {
		u.position = first + ref.Position(i)
	}
	h.segments, h.end = h.segments+len(objects)-count, h.origin+ref.Position(len(h.uploads))
}
