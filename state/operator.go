package state

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// OperatorList is a list that belongs to the task and not to a key, such as the
// partitions that a source reads. It lives in memory, and every checkpoint stores
// all of it. A task's operator state and the uncommitted output of its sinks may
// take 240 MiB together; a write past that gives cairn.ErrTooLarge.
type OperatorList[V any] struct {
	list   *rawstate.List
	values valueCodec[V]
}

// NewSplitList declares an [OperatorList] of which a restored task gets its own
// elements back. If the parallelism has changed, the elements of all tasks are
// dealt out, each to one task.
func NewSplitList[V any](store Handle, name string, values codec.Codec[V]) (*OperatorList[V], error) {
	return newOperatorList(store, name, catalog.SplitList, values)
}

// NewUnionList declares an [OperatorList] of which every restored task gets the
// elements of all tasks. What a task only reads or appends to is there once at
// the next restore, however many tasks have it. What it Sets is its own.
func NewUnionList[V any](store Handle, name string, values codec.Codec[V]) (*OperatorList[V], error) {
	return newOperatorList(store, name, catalog.UnionList, values)
}

func newOperatorList[V any](store Handle, name string, kind catalog.Kind, c codec.Codec[V]) (*OperatorList[V], error) {
	description := catalog.State{Name: name, Kind: kind}
	values, err := declareValues(&description, c)
	list, err := declare(store, description, (*rawstate.Store).List, err)
	if err != nil {
		return nil, err
	}
	return &OperatorList[V]{list: list, values: values}, nil
}

// Get returns all elements.
func (l *OperatorList[V]) Get() ([]V, error) {
	if err := l.list.Guard().Enter(); err != nil {
		return nil, named(l.list.Name, err)
	}
	defer l.list.Guard().Leave()
	var values []V
	err := l.list.Err()
	for i := 0; err == nil && i < l.list.Len(); i++ {
		var value V
		value, err = l.values.decode(l.list.At(i))
		values = append(values, value)
	}
	if err != nil {
		return nil, named(l.list.Name, err)
	}
	return values, nil
}

// Append adds values to the end: all of them, or on an error none.
func (l *OperatorList[V]) Append(values ...V) error { return l.write(values, l.list.Append) }

// Set replaces all elements, or on an error none.
func (l *OperatorList[V]) Set(values []V) error { return l.write(values, l.list.Set) }

// Clear removes all elements.
func (l *OperatorList[V]) Clear() error { return l.Set(nil) }

func (l *OperatorList[V]) write(values []V, apply func([][]byte) error) error {
	if err := l.list.EnterToWrite(); err != nil {
		return named(l.list.Name, err)
	}
	defer l.list.Guard().Leave()
	elements, err := l.values.encodeAll(layout.Header{}, values)
	if err = cmp.Or(l.list.Err(), err); err == nil {
		err = apply(elements)
	}
	return named(l.list.Name, err)
}

// Cell is one value that belongs to the task, such as a source's offset. Setting
// it is cheap enough to do for every record.
//
// It is stored as a split list of at most one element. So when the parallelism
// rises some tasks get no value, and when it falls some may get several.
type Cell[V any] struct{ elements *OperatorList[V] }

// NewCell declares a [Cell]. It fails if a rescale has handed the task several values.
func NewCell[V any](store Handle, name string, values codec.Codec[V]) (*Cell[V], error) {
	elements, err := NewSplitList(store, name, values)
	if err != nil {
		return nil, err
	}
	c := &Cell[V]{elements: elements}
	if err := c.check(); err != nil {
		return nil, named(name, err)
	}
	return c, nil
}

func (c *Cell[V]) check() error {
	if n := c.elements.list.Len(); n > 1 {
		return fmt.Errorf("a cell is %w: this task has %d values of it, as after scaling in; declare it with NewSplitList and Set the one to keep",
			ErrIncompatible, n)
	}
	return c.elements.list.Err()
}

// Get returns the value, or the zero value and false if there is none.
func (c *Cell[V]) Get() (value V, found bool, err error) {
	if err := c.elements.list.Guard().Enter(); err != nil {
		return value, false, named(c.elements.list.Name, err)
	}
	defer c.elements.list.Guard().Leave()
	list := c.elements.list
	if err = c.check(); err == nil && list.Len() == 1 {
		value, err = c.elements.values.decode(list.At(0))
		found = err == nil
	}
	return value, found, named(list.Name, err)
}

// Set replaces the value.
func (c *Cell[V]) Set(value V) error {
	if err := c.elements.list.EnterToWrite(); err != nil {
		return named(c.elements.list.Name, err)
	}
	defer c.elements.list.Guard().Leave()
	stored, err := c.elements.values.encode(layout.Header{}, &value)
	if err = cmp.Or(c.check(), err); err == nil {
		err = c.elements.list.SetOnly(stored)
	}
	return named(c.elements.list.Name, err)
}

// Clear removes the value.
func (c *Cell[V]) Clear() error { return c.elements.Clear() }

// BroadcastMap is a map of which every task has a copy, such as a set of rules.
// It lives in memory. The tasks must make the same changes to it, since after a
// rescale a task may get any one's copy.
type BroadcastMap[K, V any] struct {
	entries *rawstate.Broadcast
	keys    mapKeyCodec[K]
	values  valueCodec[V]
}

// NewBroadcastMap declares a [BroadcastMap].
func NewBroadcastMap[K, V any](store Handle, name string, keys codec.Codec[K], values codec.Codec[V]) (*BroadcastMap[K, V], error) {
	description := catalog.State{Name: name, Kind: catalog.BroadcastMap}
	keyCodec, keysErr := declareMapKeys(store, &description, keys)
	valueCodec, valuesErr := declareValues(&description, values)
	entries, err := declare(store, description, (*rawstate.Store).Broadcast, keysErr, valuesErr)
	if err != nil {
		return nil, err
	}
	return &BroadcastMap[K, V]{entries: entries, keys: keyCodec, values: valueCodec}, nil
}

func (b *BroadcastMap[K, V]) locate(key K) ([]byte, error) {
	encoded, err := b.keys.encode(key)
	return encoded, named(b.entries.Name, cmp.Or(b.entries.Err(), err))
}

// Get returns the value of key, or the zero value and false if it has none.
func (b *BroadcastMap[K, V]) Get(key K) (value V, found bool, err error) {
	if err := b.entries.Guard().Enter(); err != nil {
		return value, false, named(b.entries.Name, err)
	}
	defer b.entries.Guard().Leave()
	encoded, err := b.locate(key)
	if err != nil {
		return value, false, err
	}
	stored, found := b.entries.Get(encoded)
	if found {
		value, err = b.values.decode(stored)
	}
	return value, found && err == nil, named(b.entries.Name, err)
}

// Put sets key to value.
func (b *BroadcastMap[K, V]) Put(key K, value V) error {
	if err := b.entries.EnterToWrite(); err != nil {
		return named(b.entries.Name, err)
	}
	defer b.entries.Guard().Leave()
	encoded, err := b.locate(key)
	if err != nil {
		return err
	}
	stored, err := b.values.encode(layout.Header{}, &value)
	if err == nil {
		err = b.entries.Put(encoded, stored)
	}
	return named(b.entries.Name, err)
}

// Delete removes key, if it is there.
func (b *BroadcastMap[K, V]) Delete(key K) error {
	if err := b.entries.EnterToWrite(); err != nil {
		return named(b.entries.Name, err)
	}
	defer b.entries.Guard().Leave()
	encoded, err := b.locate(key)
	if err == nil {
		b.entries.Delete(encoded)
	}
	return err
}

// Clear removes every entry.
func (b *BroadcastMap[K, V]) Clear() error {
	if err := b.entries.EnterToWrite(); err != nil {
		return named(b.entries.Name, err)
	}
	defer b.entries.Guard().Leave()
	err := b.entries.Err()
	if err == nil {
		b.entries.Clear()
	}
	return named(b.entries.Name, err)
}

// All yields the entries as they were when the loop began, in the order of their encoded keys.
func (b *BroadcastMap[K, V]) All() iter.Seq2[Entry[K, V], error] {
	return func(yield func(Entry[K, V], error) bool) {
		if err := b.entries.Guard().Enter(); err != nil {
			yieldError(yield, named(b.entries.Name, err))
			return
		}
		defer b.entries.Guard().Leave()
		if err := b.entries.Err(); err != nil {
			yieldErrorOutside(b.entries.Guard(), yield, named(b.entries.Name, err))
			return
		}
		for _, element := range b.entries.Elements() {
			key, stored, _ := layout.ParseBroadcast(element)
			var entry Entry[K, V]
			var err error
			if entry.Key, err = b.keys.decode(key); err == nil {
				entry.Value, err = b.values.decode(stored)
			}
			if !yieldOutside(b.entries.Guard(), yield, entry, named(b.entries.Name, err)) || err != nil {
				return
			}
		}
	}
}
