package replay_test

import (
	"context"
	"testing"
	"testing/synctest"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func TestTheNextBatchIsFetchedAheadOnlyIfBothFit(t *testing.T) {
	const segments, valueSize = 6, 1 << 20
	for name, c := range map[string]struct {
		memory int64
		ahead  int64
	}{"they fit": {5 * valueSize, 1}, "they do not": {valueSize, 0}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, part := newBucket(t), ref.Part{Groups: ref.Range{End: 1}}
				change := statebackend.Change{Key: statebackend.AppendKey(nil, 0, values, []byte("k"), nil), Value: make([]byte, valueSize)}
				for range segments {
					part.Log = append(part.Log, ref.Segment{Object: b.write(nil, []statebackend.Change{change})[0]})
				}
				var reads atomic.Int64
				store := faultstore.New(b)
				store.SetHook(func(_ context.Context, call faultstore.Call) error {
					reads.Inc()
					return call.Do()
				})
				var consumed int64
				b.must(replay.NewLog([]ref.Part{part}, nil, c.memory).Download(t.Context(), store, func(context.Context, replay.Batch) error {
					synctest.Wait()
					consumed++
					// Each segment takes one read for its index, and one for its block.
					if fetched, want := reads.Load()-segments, min(consumed+c.ahead, segments); fetched != want {
						t.Errorf("%d batches were fetched while number %d was consumed, want %d", fetched, consumed, want)
					}
					return nil
				}))
				if consumed != segments {
					t.Errorf("%d batches, want %d", consumed, segments)
				}
			})
		})
	}
}
