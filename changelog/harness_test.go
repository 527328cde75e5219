package changelog_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	tinyBudget  = 24 << 10
	largeBudget = 64 << 20
)

var (
	allGroups = ref.Range{End: 4}
	values    = statebackend.StateIDOf("values", statebackend.Point)
	others    = statebackend.StateIDOf("others", statebackend.Point)
	rows      = statebackend.StateIDOf("rows", statebackend.Row)
	queues    = statebackend.StateIDOf("queues", statebackend.Queue)
)

func number(n int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// keyOf returns a point key or a row. A queue has one row for each group.
func keyOf(state statebackend.StateID, n int) []byte {
	if state.Shape() == statebackend.Queue {
		return statebackend.AppendHeader(nil, n%allGroups.End, state)
	}
	return statebackend.AppendKey(nil, n%allGroups.End, state, number(n), nil)
}

func memberOf(row []byte, n int) []byte { return append(row[:len(row):len(row)], number(n)...) }

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// bucket is a store that serves as a backend's Objects, and counts releases.
type bucket struct {
	storage.Storage
	faults   *faultstore.Store
	mu       sync.Mutex
	names    int
	released map[string]int
}

func newBucket() *bucket {
	faults := faultstore.New(storage.NewMemory())
	return &bucket{Storage: faults, faults: faults, released: map[string]int{}}
}

func (b *bucket) Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
	b.mu.Lock()
	b.names++
	name := fmt.Sprintf("object-%d", b.names)
	b.mu.Unlock()
	return objects.Put(ctx, b.Storage, name, data, size)
}

func (b *bucket) Release(released ...ref.Object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, object := range released {
		b.released[object.Name]++
	}
}

func (b *bucket) releases(object ref.Object) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.released[object.Name]
}

// fetcher brings bases from a bucket.
type fetcher struct{ *bucket }

func (f fetcher) Open(ctx context.Context, file ref.File) (io.ReadCloser, error) {
	return objects.Open(ctx, f.Storage, file.Object)
}

func (f fetcher) Place(ctx context.Context, file ref.File, path string) error {
	local, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(objects.Download(ctx, f.Storage, file.Object, local), local.Close())
}

// setup says how to open a backend. Its zero value is a fresh one over a memory delegate.
type setup struct {
	bucket   *bucket
	provider statebackend.Provider
	budget   int64
	groups   ref.Range
	parts    []ref.Part
	adjust   func(*changelog.Config)
}

type fixture struct {
	*changelog.Backend
	setup
	t        testing.TB
	delegate statebackend.Delegate
	bases    ref.MaterializationID
	close    func()
}

func (s setup) tryOpen(t testing.TB) (*fixture, error) {
	if s.bucket == nil {
		s.bucket = newBucket()
	}
	s.provider, s.budget, s.groups = cmp.Or(s.provider, memory.New()), cmp.Or(s.budget, largeBudget), cmp.Or(s.groups, allGroups)
	budget := statebackend.NewBudget(s.budget)
	config := statebackend.Config{Groups: s.groups, Budget: budget, Logger: slog.New(slog.DiscardHandler)}
	if s.provider.UsesDisk() {
		config.Dir = t.TempDir()
	}
	for _, part := range s.parts {
		if part.Base != nil {
			config.Bases = append(config.Bases, statebackend.BaseSource{Groups: part.Groups, Files: part.Base.Files, Fetch: fetcher{s.bucket}})
		}
	}
	delegate, err := s.provider.Open(t.Context(), config)
	must(t, err)
	own := changelog.Config{Delegate: delegate, Groups: s.groups, Parts: s.parts, Storage: s.bucket, Objects: s.bucket, Budget: budget}
	if s.adjust != nil {
		s.adjust(&own)
	}
	backend, err := changelog.Open(t.Context(), own)
	if err != nil {
		return nil, errors.Join(err, delegate.Close())
	}
	f := &fixture{Backend: backend, setup: s, t: t, delegate: delegate}
	f.close = sync.OnceFunc(func() { must(t, errors.Join(backend.Close(), delegate.Close())) })
	t.Cleanup(f.close)
	return f, nil
}

func (s setup) open(t testing.TB) *fixture {
	t.Helper()
	f, err := s.tryOpen(t)
	must(t, err)
	return f
}

// reopen returns another backend with the given state.
func (f *fixture) reopen(parts []ref.Part) *fixture {
	s := f.setup
	s.parts = parts
	return s.open(f.t)
}

func (f *fixture) put(key []byte, value string) { must(f.t, f.Put(key, []byte(value))) }

func (f *fixture) cut() *changelog.Cut {
	cut, err := f.Cut()
	must(f.t, err)
	return cut
}

func (f *fixture) checkpoint() []ref.Part {
	f.t.Helper()
	parts, err := f.cut().Wait(f.t.Context())
	must(f.t, err)
	return parts
}

func (f *fixture) capture() *changelog.Capture {
	capture, err := f.Capture()
	must(f.t, err)
	return capture
}

// store uploads a snapshot as a base, and closes it.
func (f *fixture) store(snapshot statebackend.Snapshot, end ref.Position) ref.Base {
	f.bases++
	base := ref.Base{ID: f.bases, Format: f.provider.Format(), End: end}
	files, err := snapshot.Files(f.t.Context())
	must(f.t, err)
	for _, file := range files {
		content, err := file.Open()
		must(f.t, err)
		object, err := f.bucket.Put(f.t.Context(), content, file.Size)
		must(f.t, errors.Join(err, content.Close()))
		base.Files = append(base.Files, ref.File{Name: file.Name, Object: object, Groups: file.Groups, Immutable: file.Immutable})
	}
	must(f.t, snapshot.Close())
	return base
}

// base stores all that is sealed.
func (f *fixture) base() ref.Base {
	capture := f.capture()
	snapshot, err := capture.Wait(f.t.Context())
	must(f.t, err)
	return f.store(snapshot, capture.End())
}

// cold returns a backend with the same state, all in its delegate and none in its table.
func (f *fixture) cold() *fixture {
	f.checkpoint()
	f.Adopt(f.base())
	return f.reopen(f.checkpoint())
}

// stats publishes the owner's counters first.
func (f *fixture) stats() changelog.Stats {
	f.checkpoint()
	return f.Stats()
}

const missing = "(missing)"

func (f *fixture) expect(key []byte, want string) {
	f.t.Helper()
	value, found, err := f.Get(key)
	must(f.t, err)
	if !found {
		value = []byte(missing)
	}
	if string(value) != want {
		f.t.Fatalf("key %x is %.40q, want %.40q", key, value, want)
	}
}

func (b *bucket) forgetReleases() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.released)
}
