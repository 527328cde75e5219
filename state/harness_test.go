package state_test

import (
	"errors"
	"iter"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/atomic"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a store that a test can checkpoint and crash, with a clock that it sets.
type rig struct {
	*cairn.Store
	t       testing.TB
	options cairn.Options
	millis  atomic.Int64
}

type setting func(testing.TB, *cairn.Options)

func onPebble(t testing.TB, o *cairn.Options) { o.Delegate, o.WorkDir = lsm.New(), t.TempDir() }

func budget(bytes int64) setting {
	return func(_ testing.TB, o *cairn.Options) {
		o.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: bytes})
	}
}

var tinyBudget = budget(256 << 10)

func keyGroups(n int) setting { return func(_ testing.TB, o *cairn.Options) { o.KeyGroups = n } }

// newRig opens a store in memory that materializes only when told to, unless the settings differ.
func newRig(t testing.TB, settings ...setting) *rig {
	r := &rig{t: t}
	r.millis.Store(1_700_000_000_000)
	r.options = cairn.Options{
		Storage: storage.NewMemory(), Delegate: memory.New(), Logger: slog.New(slog.DiscardHandler),
		Materialize: cairn.MaterializePolicy{Every: 1000 * time.Hour, LogBytes: 1 << 50},
		Resources:   cairn.NewResources(cairn.ResourceOptions{}),
		Clock:       func() time.Time { return time.UnixMilli(r.millis.Load()) },
	}
	for _, set := range settings {
		set(t, &r.options)
	}
	r.open()
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *rig) open() {
	r.t.Helper()
	store, err := cairn.Open(r.t.Context(), r.options)
	ok(r.t, err)
	r.Store = store
}

func (r *rig) checkpoint() {
	r.t.Helper()
	pending, err := r.Checkpoint(r.t.Context())
	ok(r.t, err)
	_, err = pending.Wait(r.t.Context())
	ok(r.t, err)
}

// materialize makes a base of all changes so far, and a checkpoint that confirms it.
func (r *rig) materialize() {
	r.t.Helper()
	r.checkpoint()
	ok(r.t, r.Materialize(r.t.Context()))
	r.checkpoint()
}

// crash goes back to the last checkpoint. States must be declared again.
func (r *rig) crash() {
	r.t.Helper()
	_ = r.Close()
	r.open()
}

func (r *rig) restart() {
	r.t.Helper()
	r.checkpoint()
	r.crash()
}

func (r *rig) wait(d time.Duration) { r.millis.Add(d.Milliseconds()) }

// sweep does what an owner's loop does, until nothing more is due.
func (r *rig) sweep() {
	r.t.Helper()
	for {
		must(r.RunDue())
		select {
		case <-r.Due():
		default:
			return
		}
	}
}

// onEveryPath runs a test whose restores replay the log, and one whose restores
// load a base, on each delegate.
func onEveryPath(t *testing.T, test func(t *testing.T, r *rig, restart func())) {
	for name, settings := range map[string][]setting{"memory": nil, "pebble": {onPebble}} {
		t.Run(name+"/log", func(t *testing.T) {
			r := newRig(t, settings...)
			test(t, r, r.restart)
		})
		t.Run(name+"/base", func(t *testing.T) {
			r := newRig(t, settings...)
			test(t, r, func() { r.materialize(); r.crash() })
		})
	}
}

func ok(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// must returns the result of a call that is not expected to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// lookup is the result of a Get.
type lookup[T any] struct {
	Value T
	Found bool
}

func got[T any](value T, found bool, err error) lookup[T] { return lookup[T]{must(value, err), found} }

func present[T any](value T) lookup[T] { return lookup[T]{value, true} }

func all[T any](items iter.Seq2[T, error]) []T {
	var list []T
	for item, err := range items {
		list = append(list, must(item, err))
	}
	return list
}

// lastError returns how an iteration ends.
func lastError[T any](items iter.Seq2[T, error]) (last error) {
	for _, last = range items {
	}
	return last
}

func equal[T any](t testing.TB, got, want T) {
	if g := reflect.ValueOf(got); g.Kind() == reflect.Slice && g.Len() == 0 && reflect.ValueOf(want).Len() == 0 {
		return
	}
	if !reflect.DeepEqual(got, want) {
		t.Helper()
		t.Fatalf("got  %+.60v\nwant %+.60v", got, want)
	}
}

func absent[T any](t testing.TB, result lookup[T]) {
	t.Helper()
	equal(t, result, lookup[T]{})
}

// fails checks that err wraps target, if there is one, and mentions each of the words.
func fails(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got %v, want an error that wraps %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not mention %s", err, word)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// scanSteps cuts first, which brings the count up to date.
func (r *rig) scanSteps() uint64 {
	r.checkpoint()
	return r.Stats().Changelog.ScanSteps
}
