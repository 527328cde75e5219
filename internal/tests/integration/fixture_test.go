package integration

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a location whose calls can be failed or held, and the options to open it with.
type site struct {
	t *testing.T
	*faultstore.Store
	options cairn.Options
}

// inBubble runs a test on the memory delegate, where time is simulated and
// synctest.Wait says when the background has come to rest.
func inBubble(t *testing.T, test func(t *testing.T, s *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t)) })
}

// settle is synctest.Wait for a test that expects a base or a savepoint. That work sleeps while
// it gives way to a checkpoint, which Wait alone would take for rest.
func settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func newSite(t *testing.T) *site {
	s := &site{t: t, options: cairn.Options{
		Delegate:  memory.New(),
		Resources: cairn.NewResources(cairn.ResourceOptions{Memory: 16 << 20}),
		Logger:    slog.New(slog.DiscardHandler),
	}}
	return s.at(storage.NewMemory())
}

// onPebble returns a site for tests that are about tables.
func onPebble(t *testing.T) *site {
	s := newSite(t)
	s.options.Delegate, s.options.WorkDir = lsm.New(), t.TempDir()
	// These tests run in real time, where a staggered first run could fall within any of them.
	s.options.Materialize.Every = 1000 * time.Hour
	return s
}

// at returns a site with the same options, and a hook of its own, on another store.
func (s site) at(store storage.Storage) *site {
	s.Store = faultstore.New(store)
	s.options.Storage = s.Store
	return &s
}

// rival returns the same location as another process sees it.
func (s *site) rival() *site { return s.at(s.Storage) }

// crashed returns what a process that died now would leave in storage.
func (s *site) crashed() *site { return s.at(copyOf(s.t, s.Storage)) }

func copyOf(t *testing.T, source storage.Storage) storage.Storage {
	t.Helper()
	copied := storage.NewMemory()
	for _, name := range names(t, source, "") {
		if content, found := contentOf(t, source, name); found {
			ok(t, copied.Create(t.Context(), name, bytes.NewReader(content), int64(len(content))))
		}
	}
	return copied
}

func contentOf(t *testing.T, store storage.Storage, name string) (content []byte, found bool) {
	t.Helper()
	reader, err := store.Read(t.Context(), name, 0, storage.ToEnd)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, false
	}
	ok(t, err)
	defer reader.Close()
	content, err = io.ReadAll(reader)
	ok(t, err)
	return content, true
}

func names(t *testing.T, store storage.Storage, prefix string) []string {
	t.Helper()
	entries, err := store.List(t.Context(), prefix)
	ok(t, err)
	var listed []string
	for _, entry := range entries {
		listed = append(listed, entry.Name)
	}
	return listed
}

func (s *site) flipBit(name string) {
	s.t.Helper()
	content, _ := contentOf(s.t, s.Storage, name)
	content[len(content)/2] ^= 1
	ok(s.t, s.Storage.Delete(s.t.Context(), name))
	ok(s.t, s.Storage.Create(s.t.Context(), name, bytes.NewReader(content), int64(len(content))))
}

func (s *site) head() *heads.Head {
	s.t.Helper()
	head, err := heads.Read(s.t.Context(), s.Storage)
	ok(s.t, err)
	return head
}

// wantClean checks a location that nobody has open: nothing is missing, and nothing is left over.
func (s *site) wantClean() {
	s.t.Helper()
	report, err := verify.Check(s.t.Context(), s.Storage, verify.Options{Idle: true})
	ok(s.t, errors.Join(err, report.Err()))
}

// wantRestored opens the location, compares its state, closes it and checks it.
func (s *site) wantRestored(pairs ...string) {
	s.t.Helper()
	store := s.open()
	store.want(pairs...)
	ok(s.t, store.Close())
	s.wantClean()
}

func (s *site) openErr() error {
	store, err := cairn.Open(s.t.Context(), s.options)
	if err == nil {
		ok(s.t, store.Close())
	}
	return err
}

func (s *site) open() *kv {
	s.t.Helper()
	store, err := cairn.Open(s.t.Context(), s.options)
	ok(s.t, err)
	return newKV(s.t, store)
}

// kv is a store with one value state, and calls that fail the test on an error.
type kv struct {
	t *testing.T
	*cairn.Store
	values *state.Value[string, string]
}

func newKV(t *testing.T, store *cairn.Store) *kv {
	t.Helper()
	t.Cleanup(func() { _ = store.Close() })
	values, err := state.NewValue(store, "values", codec.String, codec.String)
	ok(t, err)
	return &kv{t, store, values}
}

// set takes pairs of the form "key=value".
func (s *kv) set(pairs ...string) {
	s.t.Helper()
	for key, value := range parsePairs(pairs) {
		ok(s.t, s.values.Set(key, value))
	}
}

func parsePairs(pairs []string) map[string]string {
	parsed := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		parsed[key] = value
	}
	return parsed
}

func (s *kv) all() map[string]string {
	s.t.Helper()
	all := map[string]string{}
	for entry, err := range s.values.All() {
		ok(s.t, err)
		all[entry.Key] = entry.Value
	}
	return all
}

func (s *kv) want(pairs ...string) {
	s.t.Helper()
	if got, want := s.all(), parsePairs(pairs); !maps.Equal(got, want) {
		s.t.Fatalf("the state is %.300v, want %.300v", got, want)
	}
}

// begin writes and cuts.
func (s *kv) begin(pairs ...string) *cairn.Pending {
	s.t.Helper()
	s.set(pairs...)
	pending, err := s.Checkpoint(s.t.Context())
	ok(s.t, err)
	return pending
}

// commit writes, and completes a checkpoint.
func (s *kv) commit(pairs ...string) cairn.Result {
	s.t.Helper()
	return completed(s.t, s.begin(pairs...))
}

// commitBase writes, and completes a checkpoint whose base holds everything.
func (s *kv) commitBase(pairs ...string) cairn.Result {
	s.t.Helper()
	s.commit(pairs...)
	ok(s.t, s.Materialize(s.t.Context()))
	return s.commit()
}

func (s *kv) beginSavepoint(destination storage.Storage, options cairn.SavepointOptions) *cairn.Pending {
	s.t.Helper()
	pending, err := s.Savepoint(s.t.Context(), destination, options)
	ok(s.t, err)
	return pending
}

func (s *kv) savepoint() storage.Storage {
	s.t.Helper()
	destination := storage.NewMemory()
	completed(s.t, s.beginSavepoint(destination, cairn.SavepointOptions{}))
	return destination
}

func completed(t *testing.T, pending *cairn.Pending) cairn.Result {
	t.Helper()
	result, err := pending.Wait(t.Context())
	ok(t, err)
	return result
}

func failed(t *testing.T, pending *cairn.Pending, reason checkpoint.Reason) {
	t.Helper()
	_ = failureOf(t, pending, reason)
}

func failureOf(t *testing.T, pending *cairn.Pending, reason checkpoint.Reason) *cairn.Failure {
	t.Helper()
	_, err := pending.Wait(t.Context())
	failure := as[*cairn.Failure](t, err)
	if failure.Reason != reason {
		t.Fatalf("got %v, want the reason %s", failure, reason)
	}
	return failure
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	typed, found := errors.AsType[E](err)
	if !found {
		t.Fatalf("got the error %v, want a %T", err, typed)
	}
	return typed
}

func says(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got the error %v, want one that says %q", err, phrase)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
