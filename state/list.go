package state

import (
	"iter"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// List holds a sequence of values for each key. One list may be larger than memory.
type List[K, V any] struct{ keyed[K, V] }

// NewList declares a [List].
func NewList[K, V any](store Handle, name string, keys codec.Codec[K], values codec.Codec[V], options ...Option) (*List[K, V], error) {
	l := &List[K, V]{}
	if err := l.declare(store, catalog.State{Name: name, Kind: catalog.List}, keys, values, options); err != nil {
		return nil, err
	}
	return l, nil
}

// Append adds values to the end of the list of key, without reading it.
// If one of them cannot be encoded, none is added.
func (l *List[K, V]) Append(key K, values ...V) error {
	if len(values) != 1 {
		return l.write(key, values, false)
	}
	if err := l.table.EnterToWrite(); err != nil {
		return l.fail(err)
	}
	defer l.table.Guard().Leave()
	row, err := l.locate(key)
	if err != nil {
		return l.fail(err)
	}
	stored, err := l.values.encode(l.table.Stamp(row), &values[0])
	if err == nil {
		err = l.table.Append(row, stored)
	}
	return l.fail(err)
}

// Set replaces the list of key. If one of the values cannot be encoded, it stays as it was.
func (l *List[K, V]) Set(key K, values []V) error { return l.write(key, values, true) }

func (l *List[K, V]) write(key K, values []V, replace bool) error {
	if err := l.table.EnterToWrite(); err != nil {
		return l.fail(err)
	}
	defer l.table.Guard().Leave()
	row, err := l.locate(key)
	if err != nil {
		return l.fail(err)
	}
	all, err := l.values.encodeAll(l.table.Stamp(row), values)
	if err != nil {
		return l.fail(err)
	}
	return l.fail(l.table.Together(func() (err error) {
		if replace {
			err = l.table.Clear(row)
		}
		for i := 0; err == nil && i < len(all); i++ {
			err = l.table.Append(row, all[i])
		}
		return err
	}))
}

// Get returns the whole list of key, which is empty if there is none.
func (l *List[K, V]) Get(key K) ([]V, error) { return collect(l.All(key)) }

// All yields the list of key from first to last. It does not yield what is
// appended during the loop, nor what has been removed by the time it gets there.
func (l *List[K, V]) All(key K) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) { l.scan(key, rawstate.Use, yield) }
}

// PeekAll is All, but never refreshes a TTL.
func (l *List[K, V]) PeekAll(key K) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) { l.scan(key, rawstate.Peek, yield) }
}

func (l *List[K, V]) scan(key K, read rawstate.Read, yield func(V, error) bool) {
	if err := l.table.Guard().Enter(); err != nil {
		yieldError(yield, l.fail(err))
		return
	}
	defer l.table.Guard().Leave()
	row, err := l.locate(key)
	if err != nil {
		yieldErrorOutside(l.table.Guard(), yield, l.fail(err))
		return
	}
	scanner := l.table.Scan(row, statebackend.Span{Upper: l.table.AppendListEnd(row[len(row):])}, read)
	defer scanner.Close()
	for scanner.Next() {
		if value, err := l.values.decode(scanner.Value); !yieldOutside(l.table.Guard(), yield, value, l.fail(err)) || err != nil {
			return
		}
	}
	yieldErrorOutside(l.table.Guard(), yield, l.fail(scanner.Err()))
}

// IsEmpty reports whether the list of key has no element. It refreshes no TTL.
func (l *List[K, V]) IsEmpty(key K) (bool, error) { return l.isEmpty(key) }

// Merge moves the elements of the sources, in order, to the end of the list of
// target. Each keeps the time at which it expires.
func (l *List[K, V]) Merge(target K, sources ...K) error {
	return l.merge(target, sources, func(target []byte, sources [][]byte) (err error) {
		for i := 0; err == nil && i < len(sources); i++ {
			err = l.table.Drain(sources[i], statebackend.Span{}, func(_, value []byte) error {
				return l.table.Append(target, value)
			})
		}
		return err
	})
}
