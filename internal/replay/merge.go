package replay

import (
	"context"
	"errors"
	"slices"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	chunksAhead  = 8
	chunkChanges = 2048
	chunkBytes   = 256 << 10
	// maxCopiedValue is the size up to which a value is dear to reach, as it lies in a cache line of its own.
	maxCopiedValue = 1 << 10
)

// Apply writes the outcome of segments to a delegate. After an error, that may hold a part of it.
func Apply(ctx context.Context, delegate statebackend.Delegate, segments [][]segment.Block) error {
	var mergeErr error
	batch := statebackend.Batch{Restoring: true, Changes: func(yield func(statebackend.Change) bool) {
		mergeErr = Merge(ctx, segments, segment.KeyOrder, yield)
	}}
	for _, block := range slices.Concat(segments...) {
		batch.Bytes += len(block.Data)
	}
	err := delegate.Apply(batch)
	return errors.Join(mergeErr, err)
}

// Merge merges segments until ctx ends. A restore has cores to spare, so the merge
// runs on a goroutine of its own. Yield is called on the caller's.
func Merge(ctx context.Context, segments [][]segment.Block, order segment.Order, yield func(statebackend.Change) bool) (err error) {
	filled, free := make(chan *chunk, chunksAhead), make(chan *chunk, chunksAhead)
	for range chunksAhead - 1 {
		free <- new(chunk)
	}
	var mergeErr error
	go func() {
		defer close(filled)
		c := new(chunk)
		mergeErr = new(segment.Merger).Merge(segments, order, func(change statebackend.Change) bool {
			if c.add(change); len(c.changes) == chunkChanges || len(c.copies) >= chunkBytes {
				filled <- c
				if c = <-free; ctx.Err() != nil {
					return false
				}
			}
			return c != nil
		})
		if c != nil {
			filled <- c
		}
	}()
	defer func() {
		close(free)
		for range filled { // The segments are not to be read after the return.
		}
		err = errors.Join(mergeErr, context.Cause(ctx))
	}()
	for c := range filled {
		if slices.ContainsFunc(c.changes, func(change statebackend.Change) bool { return !yield(change) }) {
			break
		}
		c.changes, c.copies = c.changes[:0], c.copies[:0]
		free <- c
	}
	return nil
}

// chunk carries a run of changes from one goroutine to another.
type chunk struct {
	changes []statebackend.Change
	copies  []byte
}

func (c *chunk) add(change statebackend.Change) {
	change.Key = c.copy(change.Key)
	if len(change.Value) > 0 && len(change.Value) <= maxCopiedValue {
		change.Value = c.copy(change.Value)
	}
	c.changes = append(c.changes, change)
}

func (c *chunk) copy(data []byte) []byte {
	c.copies = append(c.copies, data...)
	return slices.Clip(c.copies[len(c.copies)-len(data):])
}
