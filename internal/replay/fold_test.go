package replay_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/atomic"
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

var values = statebackend.StateIDOf("values", statebackend.Point)

// bucket keeps objects until they are released.
type bucket struct {
	storage.Storage
	t    *testing.T
	pool *offheap.Pool
	// puts counts the objects and written their bytes. The put of number failAt fails.
	puts, written atomic.Int64
	failAt        int64
}

var errRefused = errors.New("refused")

func newBucket(t *testing.T) *bucket {
	return &bucket{Storage: storage.NewMemory(), t: t, pool: offheap.Of(statebackend.NewBudget(4 << 20)).Sequential}
}

func (b *bucket) must(err error) {
	if err != nil {
		b.t.Helper()
		b.t.Fatal(err)
	}
}

func (b *bucket) Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
	number := b.puts.Inc()
	if b.written.Add(size); number == b.failAt {
		return ref.Object{}, errRefused
	}
	return objects.Put(ctx, b.Storage, fmt.Sprint(number), data, size)
}

func (b *bucket) Release(released ...ref.Object) {
	for _, object := range released {
		b.must(b.Delete(b.t.Context(), object.Name))
	}
}

func (b *bucket) count() int {
	entries, err := b.List(b.t.Context(), "")
	b.must(err)
	return len(entries)
}

// write appends the segments of some changes to a log.
func (b *bucket) write(log []ref.Object, changes []statebackend.Change) []ref.Object {
	b.must(changelog.WriteSegments(slices.Values(changes), func(data []byte) error {
		object, err := b.Put(b.t.Context(), bytes.NewReader(data), int64(len(data)))
		log = append(log, object)
		return err
	}))
	return log
}

func (b *bucket) fold(log []ref.Object, groups ref.Range, memory int64) ([]ref.Object, error) {
	return replay.Folder{Storage: b, Objects: b, Pool: b.pool, Memory: memory}.Fold(b.t.Context(), log, groups)
}

// expect checks that a log has just one record for each key, with its value, which is empty for a delete.
func (b *bucket) expect(log []ref.Object, groups ref.Range, want map[string]string) {
	b.t.Helper()
	got, records := map[string]string{}, 0
	for _, object := range log {
		part := ref.Part{Groups: groups, Log: []ref.Segment{{Object: object}}}
		b.must(replay.NewLog([]ref.Part{part}, b.pool, 4<<20).Download(b.t.Context(), b, func(_ context.Context, batch replay.Batch) error {
			return new(segment.Merger).Merge(batch.Segments, segment.AnyOrder, func(change statebackend.Change) bool {
				got[string(change.Key)], records = string(change.Value), records+1
				return true
			})
		}))
	}
	if records != len(want) || !maps.Equal(got, want) {
		b.t.Errorf("%d keys have %d records; their last values are right: %v", len(want), records, maps.Equal(got, want))
	}
}

func TestAFoldOfManyKeyGroupsKeepsOnlyTheLastOfEachKey(t *testing.T) {
	const segments, memory = 40, 4 << 20 // their indexes take 10 MiB
	b, groups, want := newBucket(t), ref.Range{Start: 3, End: 8195}, map[string]string{}
	var log []ref.Object
	for round := range byte(segments) {
		var changes []statebackend.Change
		for group := groups.Start; group < groups.End; group++ {
			change := statebackend.Change{Key: statebackend.AppendKey(nil, group, values, []byte("k"), nil), Value: []byte{round}}
			changes, want[string(change.Key)] = append(changes, change), string(change.Value)
		}
		log = b.write(log, changes)
	}
	folded, err := b.fold(log, groups, memory)
	b.must(err)
	b.expect(folded, groups, want)
}

// churn writes segments that each put or delete about a quarter of the keys of each group.
func (b *bucket) churn(groups ref.Range, segments, keys, valueSize int) (log []ref.Object, want map[string]string) {
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for round := range segments {
		var changes []statebackend.Change
		for n := range groups.Len() * keys {
			if random.IntN(4) > 0 {
				continue
			}
			change := statebackend.Change{Key: statebackend.AppendKey(nil, groups.Start+n/keys, values, fmt.Appendf(nil, "%06d", n), nil)}
			if change.Delete = random.IntN(8) == 0; !change.Delete {
				change.Value = fmt.Appendf(nil, "%0*d", valueSize, round)
			}
			changes, want[string(change.Key)] = append(changes, change), string(change.Value)
		}
		log = b.write(log, changes)
	}
	return log, want
}

func TestAFoldOfKeyGroupsLargerThanItsMemoryKeepsOnlyTheLastOfEachKey(t *testing.T) {
	const memory = 16 << 10
	for name, c := range map[string]struct{ keys, valueSize int }{
		"a few hot keys": {10, 100}, "keys that fill a batch": {35, 100}, "many keys": {2000, 100}, "large values": {5, memory},
	} {
		t.Run(name, func(t *testing.T) {
			b, groups := newBucket(t), ref.Range{Start: 1, End: 3}
			log, want := b.churn(groups, 40, c.keys, c.valueSize)
			logSize := b.written.Load()
			folded, err := b.fold(log, groups, memory)
			b.must(err)
			b.expect(folded, groups, want)
			if left := b.count() - len(log) - len(folded); left != 0 {
				t.Errorf("%d other objects are left", left)
			}
			if written := b.written.Load() - logSize; written > 3*logSize {
				t.Errorf("it wrote %d bytes, for a log of %d", written, logSize)
			}
		})
	}
}

func TestAFoldThatFailsAtAnyPutLeavesNothing(t *testing.T) {
	b, groups := newBucket(t), ref.Range{End: 1}
	log, want := b.churn(groups, 10, 60, 100)
	for put := int64(1); ; put++ {
		b.failAt = b.puts.Load() + put
		folded, err := b.fold(log, groups, 16<<10)
		if err == nil {
			b.expect(folded, groups, want)
			return
		}
		if !errors.Is(err, errRefused) || b.count() != len(log) {
			t.Fatalf("put %d gave %v, and left %d objects", put, err, b.count()-len(log))
		}
	}
}

func TestAFoldOfLargeValuesStaysOffTheHeap(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("pools lend from the heap")
	}
	const valueSize = 1_000_000
	b, groups := newBucket(t), ref.Range{End: 1}
	dir, err := storage.NewDir(t.TempDir())
	b.must(err)
	b.Storage = dir
	log, want := b.churn(groups, 24, 2, valueSize)

	var before, after runtime.MemStats
	logSize := b.written.Load()
	runtime.ReadMemStats(&before)
	folded, err := b.fold(log, groups, valueSize)
	runtime.ReadMemStats(&after)
	b.must(err)
	b.expect(folded, groups, want)
	if allocated, written := after.TotalAlloc-before.TotalAlloc, b.written.Load()-logSize; int64(allocated) > written/2 {
		t.Errorf("it allocated %d bytes to write %d", allocated, written)
	}
}
