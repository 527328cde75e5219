package registry

import (
	"context"
	"io"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Holdings is what an attempt needs from one cut on. It is cumulative: every
// object that the attempt restored, or began to write before Next, is released
// unless it is in Held.
type Holdings struct {
	// Next is the serial number of the attempt's next upload.
	Next uint64   `cbor:"1,keyasint"`
	Held []string `cbor:"2,keyasint,omitempty"`
}

// Holder uploads the objects of one attempt, and holds each until it is
// released. Any goroutine may call it.
type Holder struct {
	store   storage.Storage
	attempt ref.Attempt

	mu   sync.Mutex
	next uint64
	held map[string]bool
}

// NewHolder returns the holder of an attempt, holding the objects that it restores.
func NewHolder(store storage.Storage, attempt ref.Attempt, restored iter.Seq[ref.Object]) *Holder {
	h := &Holder{store: store, attempt: attempt, held: map[string]bool{}}
	for object := range restored {
		h.held[object.Name] = true
	}
	return h
}

// Put uploads data under a new name, held from before its first byte is sent.
// A failed upload is released, in case it lands all the same; the store may then
// still be reading data.
func (h *Holder) Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
	h.mu.Lock()
	name := objectname.Data(h.attempt, h.next)
	h.next++
	h.held[name] = true
	h.mu.Unlock()

	object, err := objects.Put(ctx, h.store, name, data, size)
	if err != nil {
		h.Release(ref.Object{Name: name})
	}
	return object, err
}

// Release lets go of objects that no later cut will name.
func (h *Holder) Release(released ...ref.Object) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, object := range released {
		delete(h.held, object.Name)
	}
}

// Holdings returns the report for a cut. Take it just before the cut, so that it
// covers whatever the cut names.
func (h *Holder) Holdings() Holdings {
	h.mu.Lock()
	defer h.mu.Unlock()
	return Holdings{Next: h.next, Held: slices.AppendSeq(make([]string, 0, len(h.held)), maps.Keys(h.held))}
}
