package statebackend

import (
	"reflect"
	"sync"

	"go.uber.org/atomic"
)

// Budget divides one amount of memory between the stores that share it, and
// within each between the changelog and the delegate. Any goroutine may call it.
type Budget struct {
	total  int64
	stores atomic.Int64
	spared atomic.Int64
	// shared has one *T for each type T that Shared was asked for.
	shared sync.Map
	// watchers has a *func() for each call of Watch.
	watchers sync.Map
}

// NewBudget returns a budget of the given number of bytes.
func NewBudget(bytes int64) *Budget { return &Budget{total: bytes} }

// Join counts one more store, until Leave.
func (b *Budget) Join() {
	b.stores.Inc()
	b.notify()
}

// Spare lends the changelogs so many bytes of the delegates' part, until the next call.
func (b *Budget) Spare(bytes int64) {
	if b.spared.Swap(bytes) > bytes {
		b.notify()
	}
}

func (b *Budget) notify() {
	for watcher := range b.watchers.Range {
		(*watcher.(*func()))()
	}
}

// Watch has shrunk, which must not block, called whenever a changelog's share may have fallen, until stop is called.
func (b *Budget) Watch(shrunk func()) (stop func()) {
	b.watchers.Store(&shrunk, nil)
	return func() { b.watchers.Delete(&shrunk) }
}

// Leave undoes one Join.
func (b *Budget) Leave() { b.stores.Dec() }

// Delegates returns the bytes that all delegates may use together.
func (b *Budget) Delegates() int64 { return b.total / 4 }

// Changelog returns the bytes that one store's changelog may use at present.
func (b *Budget) Changelog() int64 {
	return (b.total - b.Delegates() + b.spared.Load()) / max(1, b.stores.Load())
}

// Shared returns the budget's one value of type T, which starts as the zero value.
// Delegates keep there what they have in common, such as a cache, and do their own locking.
func Shared[T any](b *Budget) *T {
	value, _ := b.shared.LoadOrStore(reflect.TypeFor[T](), new(T))
	return value.(*T)
}
