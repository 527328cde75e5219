package replay_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAFoldOfManyKeyGroupsKeepsOnlyTheLastOfEachKey(t *testing.T) {
	const segments, memory = 40, 4 << 20 // their indexes take 10 MiB
	ctx, store, groups := t.Context(), storage.NewMemory(), ref.Range{Start: 3, End: 8195}
	pool, id := offheap.Of(statebackend.NewBudget(memory)).Sequential, statebackend.StateIDOf("values", statebackend.Point)
	stored := 0
	into := func(part *ref.Part) func(context.Context, []byte) error {
		return func(ctx context.Context, data []byte) error {
			stored++
			object, err := objects.Put(ctx, store, fmt.Sprint(stored), bytes.NewReader(data), int64(len(data)))
			part.Log = append(part.Log, ref.Segment{Object: object})
			return err
		}
	}
	written, folded := ref.Part{Groups: groups}, ref.Part{Groups: groups}
	var log []ref.Object
	for round := range byte(segments) {
		err := changelog.WriteSegments(func(yield func(statebackend.Change) bool) {
			for group := groups.Start; group < groups.End; group++ {
				if !yield(statebackend.Change{Key: statebackend.AppendKey(nil, group, id, []byte("k"), nil), Value: []byte{round}}) {
					return
				}
			}
		}, func(data []byte) error { return into(&written)(ctx, data) })
		if err != nil {
			t.Fatal(err)
		}
		log = append(log, written.Log[round].Object)
	}
	foldErr := replay.Fold(ctx, store, log, groups, pool, memory, into(&folded))

	last, blocks := 0, 0
	err := replay.NewLog([]ref.Part{folded}, pool, memory).Download(ctx, store, func(_ context.Context, batch replay.Batch) error {
		for _, s := range batch.Segments {
			blocks += len(s)
		}
		return new(segment.Merger).Merge(batch.Segments, segment.AnyOrder, func(change statebackend.Change) bool {
			if change.Value[0] == segments-1 {
				last++
			}
			return true
		})
	})
	if err = errors.Join(foldErr, err); err != nil || last != groups.Len() || blocks != groups.Len() {
		t.Errorf("%d key groups have %d blocks, and %d their last value: %v", groups.Len(), blocks, last, err)
	}
}
