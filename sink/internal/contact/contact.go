// Package contact tells code that waits for a committer whether there is one at all.
package contact

import (
	"context"
	"time"
)

// Patience is how long a writer that needs its committer waits for a first sign of
// it. A committer asks its writers for their results as soon as it starts.
const Patience = 5 * time.Second

type key struct{}

// With returns a context for a writer's work. made is closed once a committer has asked that writer.
func With(ctx context.Context, made <-chan struct{}) context.Context {
	return context.WithValue(ctx, key{}, made)
}

// Lacking reports whether ctx is of a writer that no committer has asked yet.
func Lacking(ctx context.Context) bool {
	made, known := ctx.Value(key{}).(<-chan struct{})
	select {
	case <-made:
		return false
	default:
		return known
	}
}
