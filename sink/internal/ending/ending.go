// Package ending tells a target that a call of Tidy may be the last, since the job is being drained.
package ending

import "context"

type key struct{}

// With returns the context for such a call.
func With(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, key{}) }

// Near reports whether ctx is of such a call.
func Near(ctx context.Context) bool { return ctx.Value(key{}) != nil }
