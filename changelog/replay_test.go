package changelog_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/replay"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// writeLog stores keys in ascending order as a part with no base.
func writeLog(t *testing.T, into *bucket, keysPerGroup int, value string) ref.Part {
	part := ref.Part{Groups: allGroups}
	must(t, changelog.WriteSegments(func(yield func(statebackend.Change) bool) {
		for i := range allGroups.End * keysPerGroup {
			if !yield(statebackend.Change{Key: keyOf(values, i%keysPerGroup*allGroups.End+i/keysPerGroup), Value: []byte(value)}) {
				return
			}
		}
	}, func(segment []byte) error {
		object, err := into.Put(t.Context(), bytes.NewReader(segment), int64(len(segment)))
		part.Log = append(part.Log, ref.Segment{Position: part.End(), Object: object})
		return err
	}))
	return part
}

func TestLongLogStreamsToTheDelegate(t *testing.T) {
	const keysPerGroup = 5000
	store, value := newBucket(), strings.Repeat("v", 1000)
	part := writeLog(t, store, keysPerGroup, value)
	f := setup{bucket: store, parts: []ref.Part{part}, budget: 1 << 20}.open(t)
	if stats := f.Stats(); stats.LogSegments != 3 || stats.MemoryBytes > f.budget || store.names != 3 {
		t.Errorf("%d objects, and %+v", store.names, stats)
	}
	for n := range allGroups.End * keysPerGroup {
		f.expect(keyOf(values, n), value)
	}
}

func TestReplayKeepsValuesOfEverySize(t *testing.T) {
	const keys = 20_000
	value := func(n int) string { return strings.Repeat(strconv.Itoa(n), n%7*(1+n%100/99*200)) }
	f := setup{}.open(t)
	for n := range keys {
		f.put(keyOf(values, n), value(n))
	}
	parts := f.checkpoint()
	for _, budget := range []int64{1 << 20, largeBudget} {
		restored := setup{bucket: f.bucket, parts: parts, budget: budget}.open(t)
		for n := range keys {
			got, found, err := restored.Get(keyOf(values, n))
			if err != nil || !found || string(got) != value(n) {
				t.Fatalf("on a budget of %d, key %d has %q, %t, %v", budget, n, got, found, err)
			}
		}
	}
}

// watchingDelegate applies nothing, and gives up on a batch once seen returns an error.
type watchingDelegate struct {
	statebackend.Delegate
	seen func() error
}

func (d watchingDelegate) Apply(batch statebackend.Batch) error {
	for range batch.Changes {
		if err := d.seen(); err != nil {
			return err
		}
	}
	return nil
}

func TestALogThatOutgrowsMemoryStillChangesEachKeyOnce(t *testing.T) {
	const keysPerGroup, rounds = 400, 6
	store, part := newBucket(), ref.Part{Groups: allGroups}
	for round := range rounds {
		object := writeLog(t, store, keysPerGroup, strings.Repeat(strconv.Itoa(round), 100)).Log[0].Object
		part.Log = append(part.Log, ref.Segment{Position: part.End(), Object: object})
	}
	budget, changes := statebackend.NewBudget(1600<<10), 0
	delegate, err := memory.New().Open(t.Context(), statebackend.Config{Groups: allGroups, Budget: budget})
	must(t, err)
	defer delegate.Close()
	log := replay.NewLog([]ref.Part{part}, nil, budget.Changelog())
	must(t, log.Download(t.Context(), store, func(ctx context.Context, batch replay.Batch) error {
		return replay.Apply(ctx, watchingDelegate{delegate, func() error { changes++; return nil }}, batch.Segments)
	}))
	if log.Memory() >= log.Size || changes != keysPerGroup*allGroups.End {
		t.Errorf("%d bytes of log, replayed in %d, made %d changes", log.Size, log.Memory(), changes)
	}
}

func TestReplayThatIsCutShortFails(t *testing.T) {
	store := newBucket()
	part := writeLog(t, store, 20_000, "value")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	open := func(seen func() error) error {
		budget := statebackend.NewBudget(1 << 20)
		delegate, err := memory.New().Open(ctx, statebackend.Config{Groups: allGroups, Budget: budget})
		must(t, err)
		defer delegate.Close()
		_, err = changelog.Open(ctx, changelog.Config{
			Delegate: watchingDelegate{delegate, seen}, Groups: allGroups, Parts: []ref.Part{part}, Storage: store, Budget: budget,
		})
		return err
	}
	if err := open(func() error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("when the delegate fails: %v", err)
	}
	if err := open(func() error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("when it is cancelled: %v", err)
	}
}

func TestWriteSegmentsRefusesBadKeys(t *testing.T) {
	for _, keys := range [][][]byte{{keyOf(values, 2), keyOf(values, 1)}, {keyOf(values, 1), keyOf(values, 1)}, {{1, 2}}} {
		err := changelog.WriteSegments(func(yield func(statebackend.Change) bool) {
			_ = slices.ContainsFunc(keys, func(key []byte) bool { return !yield(statebackend.Change{Key: key}) })
		}, func([]byte) error { return nil })
		if err == nil {
			t.Errorf("%x was accepted", keys)
		}
	}
}

type meteredStorage struct {
	storage.Storage
	requested atomic.Int64
}

func (s *meteredStorage) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	s.requested.Add(length)
	return s.Storage.Read(ctx, name, offset, length)
}

func TestReplayReadsOnlyItsOwnGroups(t *testing.T) {
	store := newBucket()
	part := writeLog(t, store, 10_000, "value")
	part.Groups = ref.Range{Start: 2, End: 3}
	meter := &meteredStorage{Storage: store}
	f := setup{bucket: store, groups: part.Groups, parts: []ref.Part{part}, adjust: func(c *changelog.Config) { c.Storage = meter }}.open(t)
	f.expect(keyOf(values, 2), "value")
	if read, size := meter.requested.Load(), part.Log[0].Object.Size; read < size/5 || read > size/3 {
		t.Errorf("read %d of %d bytes for one group in four", read, size)
	}
}

func TestDamagedLogNamesTheObject(t *testing.T) {
	other := newBucket()
	impostor, err := objects.ReadAll(t.Context(), other, writeLog(t, other, 1000, "VALUE").Log[0].Object)
	must(t, err)
	for name, spoil := range map[string]func([]byte) []byte{
		"missing":       func([]byte) []byte { return nil },
		"empty":         func(b []byte) []byte { return b[:0] },
		"truncated":     func(b []byte) []byte { return b[:len(b)-1] },
		"flipped index": func(b []byte) []byte { b[20] ^= 1; return b },
		"flipped value": func(b []byte) []byte { b[len(b)-1] ^= 1; return b },
		"swapped":       func([]byte) []byte { return impostor },
	} {
		t.Run(name, func(t *testing.T) {
			store := newBucket()
			part := writeLog(t, store, 1000, "value")
			object := part.Log[0].Object
			content, err := objects.ReadAll(t.Context(), store, object)
			must(t, errors.Join(err, store.Delete(t.Context(), object.Name)))
			if content = spoil(content); content != nil {
				must(t, store.Create(t.Context(), object.Name, bytes.NewReader(content), int64(len(content))))
			}
			for _, budget := range []int64{largeBudget, tinyBudget} { // the second reads it a key group at a time
				_, err = setup{bucket: store, parts: []ref.Part{part}, budget: budget}.tryOpen(t)
				if damage, ok := errors.AsType[*ref.DamageError](err); !ok || damage.Object != object.Name {
					t.Errorf("on a budget of %d: %v", budget, err)
				}
			}
		})
	}
}

func TestFailedDownloadIsNotDamage(t *testing.T) {
	store := newBucket()
	part := writeLog(t, store, 10, "value")
	store.faults.Fail(faultstore.Read, "")
	_, err := setup{bucket: store, parts: []ref.Part{part}}.tryOpen(t)
	if _, damaged := errors.AsType[*ref.DamageError](err); damaged || !errors.Is(err, faultstore.ErrInjected) {
		t.Errorf("got %v", err)
	}
}

func TestInconsistentPartsAreRefused(t *testing.T) {
	store := newBucket()
	log := writeLog(t, store, 10, "value").Log
	for name, parts := range map[string][]ref.Part{
		"gap":     {{Groups: allGroups, Log: []ref.Segment{log[0], {Position: 2, Object: log[0].Object}}}},
		"overlap": {{Groups: ref.Range{End: 2}}, {Groups: ref.Range{Start: 1, End: 3}}},
		"outside": {{Groups: ref.Range{End: allGroups.End + 1}}},
	} {
		if _, err := (setup{bucket: store, parts: parts}).tryOpen(t); err == nil {
			t.Errorf("parts with a fault (%s) were accepted", name)
		}
	}
}
