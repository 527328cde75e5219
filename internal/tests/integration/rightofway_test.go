package integration

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/internal/testkit/faultstore"
)

func TestABaseGivesWayToACheckpointButNotForLong(t *testing.T) {
	const never = time.Hour
	for _, c := range []struct {
		name               string
		checkpointTakes    time.Duration
		fails              bool
		earliest, atLatest time.Duration
	}{
		{"completed", 10 * time.Millisecond, false, 10 * time.Millisecond, 11 * time.Millisecond},
		{"aborted", 10 * time.Millisecond, true, 10 * time.Millisecond, 11 * time.Millisecond},
		{"stuck", never, false, 50 * time.Millisecond, 50 * time.Millisecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := onPebble(t)
				store := s.open()
				store.commit("a=1")
				time.Sleep(time.Second)

				// The other store shares only the resources.
				elsewhere := onPebble(t)
				elsewhere.options.Resources = s.options.Resources
				other := elsewhere.open()
				elsewhere.SetHook(func(ctx context.Context, call faultstore.Call) error {
					if !call.Is(faultstore.Create, "data/") {
						return call.Do()
					}
					select {
					case <-time.After(c.checkpointTakes):
					case <-ctx.Done():
					}
					if c.fails {
						return faultstore.ErrInjected
					}
					return call.Do()
				})
				start := time.Now()
				other.begin("b=2")
				ok(t, store.Materialize(t.Context()))
				if took := time.Since(start); took < c.earliest || took > c.atLatest {
					t.Errorf("the base took %v, want %v to %v", took, c.earliest, c.atLatest)
				}
			})
		})
	}
}
