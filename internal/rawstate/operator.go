package rawstate

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/google/btree"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// List is a split or union list of operator state. Its elements have their headers.
type List struct {
	*entry
	elements [][]byte
	// shared is set once a snapshot or a reader may hold the elements.
	shared bool
	// untouched counts the restored elements, until Set replaces them.
	untouched int
}

// sinkPrefix begins the name of a sink's list.
const sinkPrefix = "cairn.sink/"

// List declares a split or union list.
func (s *Store) List(want catalog.State) (*List, error) {
	e, _, err := s.declare(want)
	if err != nil {
		return nil, err
	}
	if e.list == nil {
		e.list = &List{entry: e, elements: slices.Clip(e.restored), shared: true, untouched: len(e.restored)}
		e.restored = nil
	}
	return e.list, nil
}

// Len returns the number of elements.
func (l *List) Len() int { return len(l.elements) }

// At returns an element, lent until the next change.
func (l *List) At(i int) []byte { return l.elements[i] }

// Elements returns all elements. The result never changes.
func (l *List) Elements() [][]byte {
	l.shared = true
	return slices.Clip(l.elements)
}

// Append adds elements, and keeps them.
func (l *List) Append(elements [][]byte) error {
	if err := l.resize(l.bytes + sizeOf(elements)); err != nil {
		return err
	}
	l.elements = append(l.elements, elements...)
	l.store.NoteChange()
	return nil
}

// Set replaces all elements, and keeps the new ones.
func (l *List) Set(elements [][]byte) error {
	if err := l.resize(sizeOf(elements)); err != nil {
		return err
	}
	l.elements, l.shared, l.untouched = elements, false, 0
	l.store.NoteChange()
	return nil
}

// SetOnly makes a copy of element the only one. It allocates once per snapshot.
func (l *List) SetOnly(element []byte) error {
	if err := l.resize(elementOverhead + len(element)); err != nil {
		return err
	}
	if l.shared || len(l.elements) != 1 {
		l.elements, l.shared = make([][]byte, 1), false
	}
	l.elements[0] = append(Reuse(l.elements[0]), element...)
	l.store.NoteChange()
	return nil
}

// Broadcast is a broadcast map. Its values have their headers.
type Broadcast struct {
	*entry
	tree *btree.BTreeG[broadcastEntry]
	// elements lists the tree; nil if it is empty or has changed.
	elements [][]byte
}

// broadcastEntry is an element, which never changes, and its two parts.
type broadcastEntry struct{ element, key, value []byte }

const broadcastDegree = 16

// Broadcast declares a broadcast map.
func (s *Store) Broadcast(want catalog.State) (*Broadcast, error) {
	e, _, err := s.declare(want)
	if err != nil {
		return nil, err
	}
	if e.broadcast == nil {
		less := func(a, b broadcastEntry) bool { return bytes.Compare(a.key, b.key) < 0 }
		b := &Broadcast{entry: e, tree: btree.NewG(broadcastDegree, less)}
		for _, element := range e.restored {
			if !b.insert(element) {
				return nil, fmt.Errorf("state %q: %w", e.Name, ErrMalformed)
			}
		}
		e.broadcast, e.restored = b, nil
	}
	return e.broadcast, nil
}

func (b *Broadcast) insert(element []byte) bool {
	key, value, ok := layout.ParseBroadcast(element)
	if ok {
		b.tree.ReplaceOrInsert(broadcastEntry{element: element, key: key, value: value})
		b.elements = nil
	}
	return ok
}

// Len returns the number of entries.
func (b *Broadcast) Len() int { return b.tree.Len() }

// Get returns the value of key, which never changes.
func (b *Broadcast) Get(key []byte) (value []byte, found bool) {
	entry, found := b.tree.Get(broadcastEntry{key: key})
	return entry.value, found
}

// Put sets key to value. It keeps neither.
func (b *Broadcast) Put(key, value []byte) error {
	element := layout.AppendBroadcast(nil, key, value)
	if err := b.resize(b.sizeWithout(key) + elementOverhead + len(element)); err != nil {
		return err
	}
	b.insert(element)
	b.store.NoteChange()
	return nil
}

func (b *Broadcast) sizeWithout(key []byte) int {
	if old, found := b.tree.Get(broadcastEntry{key: key}); found {
		return b.bytes - elementOverhead - len(old.element)
	}
	return b.bytes
}

// Delete removes key.
func (b *Broadcast) Delete(key []byte) {
	b.count(b.sizeWithout(key))
	b.tree.Delete(broadcastEntry{key: key})
	b.elements = nil
	b.store.NoteChange()
}

// Clear removes every entry.
func (b *Broadcast) Clear() {
	b.count(0)
	b.tree.Clear(false)
	b.elements = nil
	b.store.NoteChange()
}

// Elements returns all entries in key order. The result never changes.
func (b *Broadcast) Elements() [][]byte {
	if b.elements == nil && b.tree.Len() > 0 {
		b.elements = make([][]byte, 0, b.tree.Len())
		b.tree.Ascend(func(entry broadcastEntry) bool {
			b.elements = append(b.elements, entry.element)
			return true
		})
	}
	return b.elements
}
