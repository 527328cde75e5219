package state

import (
	"fmt"
	"iter"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// Map holds, for each key, a map from M to V. One map may be larger than memory.
//
// Entries are in the order of their encoded map keys, which is the order of M
// itself if its codec preserves order.
//
// A loop over a map may change it. Each turn yields the entry that then follows
// the one before, with the value that it then has: so changes ahead of the loop
// are seen, and those behind it are not.
type Map[K, M, V any] struct {
	keyed[K, V]
	mapKeys mapKeyCodec[M]
	// members holds the bounds of a span.
	members []byte
}

// NewMap declares a [Map].
func NewMap[K, M, V any](store Handle, name string, keys codec.Codec[K], mapKeys codec.Codec[M], values codec.Codec[V], options ...Option) (*Map[K, M, V], error) {
	description := catalog.State{Name: name, Kind: catalog.Map}
	mapKeyCodec, err := declareMapKeys(store, &description, mapKeys)
	if err != nil {
		return nil, named(name, err)
	}
	m := &Map[K, M, V]{mapKeys: mapKeyCodec}
	if err := m.declare(store, description, keys, values, options); err != nil {
		return nil, err
	}
	return m, nil
}

// locateEntry returns the whole key of an entry, lent until the next call.
func (m *Map[K, M, V]) locateEntry(key K, mapKey M) ([]byte, error) {
	row, err := m.locate(key)
	if err != nil {
		return nil, err
	}
	encoded, err := m.mapKeys.encode(mapKey)
	if err != nil {
		return nil, err
	}
	whole := layout.AppendMapKey(row, encoded)
	if cap(whole) != cap(row) {
		m.buffer = whole
	}
	return whole, nil
}

// Get returns the value of mapKey in the map of key, or the zero value and false if it has none.
func (m *Map[K, M, V]) Get(key K, mapKey M) (value V, found bool, err error) {
	return m.read(key, mapKey, rawstate.Use)
}

// Peek is Get, but never refreshes a TTL.
func (m *Map[K, M, V]) Peek(key K, mapKey M) (value V, found bool, err error) {
	return m.read(key, mapKey, rawstate.Peek)
}

func (m *Map[K, M, V]) read(key K, mapKey M, read rawstate.Read) (value V, found bool, err error) {
	if err := m.table.Guard().Enter(); err != nil {
		return value, false, m.fail(err)
	}
	defer m.table.Guard().Leave()
	whole, err := m.locateEntry(key, mapKey)
	if err == nil {
		found, err = m.get(&value, whole, read)
	}
	return value, found, m.fail(err)
}

// Put sets mapKey to value in the map of key, without reading the map.
func (m *Map[K, M, V]) Put(key K, mapKey M, value V) error {
	if err := m.table.EnterToWrite(); err != nil {
		return m.fail(err)
	}
	defer m.table.Guard().Leave()
	whole, err := m.locateEntry(key, mapKey)
	if err == nil {
		err = m.put(whole, &value)
	}
	return m.fail(err)
}

// Delete removes mapKey from the map of key, if it is there.
func (m *Map[K, M, V]) Delete(key K, mapKey M) error {
	if err := m.table.EnterToWrite(); err != nil {
		return m.fail(err)
	}
	defer m.table.Guard().Leave()
	whole, err := m.locateEntry(key, mapKey)
	if err == nil {
		err = m.table.Delete(whole)
	}
	return m.fail(err)
}

// IsEmpty reports whether the map of key has no entry. It refreshes no TTL.
func (m *Map[K, M, V]) IsEmpty(key K) (bool, error) { return m.isEmpty(key) }

// All yields the entries of the map of key, in ascending order.
func (m *Map[K, M, V]) All(key K) iter.Seq2[Entry[M, V], error] { return m.Range(key, Span[M]{}) }

// Backward yields the entries of the map of key, in descending order.
func (m *Map[K, M, V]) Backward(key K) iter.Seq2[Entry[M, V], error] {
	return m.Range(key, Span[M]{reverse: true})
}

// Range yields the entries of the map of key that lie in span. A span with a
// bound gives [ErrUnordered] unless the codec of the map keys preserves order.
func (m *Map[K, M, V]) Range(key K, span Span[M]) iter.Seq2[Entry[M, V], error] {
	return func(yield func(Entry[M, V], error) bool) { m.scan(key, &span, rawstate.Use, yield) }
}

// PeekRange is Range, but never refreshes a TTL.
func (m *Map[K, M, V]) PeekRange(key K, span Span[M]) iter.Seq2[Entry[M, V], error] {
	return func(yield func(Entry[M, V], error) bool) { m.scan(key, &span, rawstate.Peek, yield) }
}

func (m *Map[K, M, V]) scan(key K, span *Span[M], read rawstate.Read, yield func(Entry[M, V], error) bool) {
	if err := m.table.Guard().Enter(); err != nil {
		yieldError(yield, m.fail(err))
		return
	}
	defer m.table.Guard().Leave()
	row, members, err := m.locateSpan(key, span)
	if err != nil {
		yieldErrorOutside(m.table.Guard(), yield, m.fail(err))
		return
	}
	scanner := m.table.Scan(row, members, read)
	defer scanner.Close()
	for scanner.Next() {
		var entry Entry[M, V]
		if entry.Key, err = m.mapKeys.decodeMember(scanner.Key); err == nil {
			err = m.values.decodeInto(&entry.Value, scanner.Value)
		}
		if !yieldOutside(m.table.Guard(), yield, entry, m.fail(err)) || err != nil {
			return
		}
	}
	yieldErrorOutside(m.table.Guard(), yield, m.fail(scanner.Err()))
}

// DeleteRange removes the entries that Range would yield.
func (m *Map[K, M, V]) DeleteRange(key K, span Span[M]) error {
	if err := m.table.EnterToWrite(); err != nil {
		return m.fail(err)
	}
	defer m.table.Guard().Leave()
	row, members, err := m.locateSpan(key, &span)
	if err == nil {
		err = m.table.Drain(row, members, nil)
	}
	return m.fail(err)
}

// Merge moves the entries of the sources, in order, into the map of target.
// An entry keeps the time at which it expires, unless target has its map key
// already: then the two values are combined and written anew.
func (m *Map[K, M, V]) Merge(combine func(a, b V) V, target K, sources ...K) error {
	if combine == nil {
		return m.fail(errNoFunc)
	}
	return m.merge(target, sources, func(target []byte, sources [][]byte) (err error) {
		var whole, moved []byte
		move := func(member, value []byte) error {
			whole, moved = append(append(whole[:0], target...), member...), append(moved[:0], value...)
			var a V
			found, err := m.get(&a, whole, rawstate.Peek)
			if err != nil {
				return err
			}
			if !found {
				return m.table.Put(whole, moved)
			}
			b, err := m.values.decode(moved)
			if err != nil {
				return err
			}
			return m.put(whole, new(combineOutside(m.table.Guard(), combine, a, b)))
		}
		for i := 0; err == nil && i < len(sources); i++ {
			err = m.table.Drain(sources[i], statebackend.Span{}, move)
		}
		return err
	})
}

// locateSpan lends its results until the next call.
func (m *Map[K, M, V]) locateSpan(key K, span *Span[M]) (row []byte, members statebackend.Span, err error) {
	members.Reverse = span.reverse
	if row, err = m.locate(key); err != nil || !span.hasLower && !span.hasUpper {
		return row, members, err
	}
	if !m.mapKeys.ordered {
		return nil, members, fmt.Errorf("its map keys, encoded by %q, have no ranges: %w", m.mapKeys.codec.Name(), ErrUnordered)
	}
	m.members = m.members[:0]
	if span.hasLower {
		members.Lower, err = m.bound(span.lower, false)
	}
	if span.hasUpper && err == nil {
		members.Upper, err = m.bound(span.upper, span.through)
	}
	return row, members, err
}

// bound returns the member of mapKey, or what sorts just after it.
func (m *Map[K, M, V]) bound(mapKey M, after bool) ([]byte, error) {
	encoded, err := m.mapKeys.encode(mapKey)
	start := len(m.members)
	if m.members = layout.AppendMapKey(m.members, encoded); after {
		m.members = append(m.members, 0)
	}
	return m.members[start:], err
}

// mapKeyCodec encodes the keys within a map.
type mapKeyCodec[M any] struct {
	codec   codec.Codec[M]
	ordered bool
	buffer  []byte
}

// encode lends its result until the next call.
func (c *mapKeyCodec[M]) encode(mapKey M) ([]byte, error) {
	encoded, err := c.codec.Append(c.buffer[:0], mapKey)
	if err != nil {
		return nil, fmt.Errorf("encoding a map key: %w", err)
	}
	if err := rawstate.CheckKey("map key", encoded); err != nil {
		return nil, err
	}
	c.buffer = encoded
	return encoded, nil
}

func (c *mapKeyCodec[M]) decode(encoded []byte) (M, error) {
	mapKey, err := c.codec.Decode(encoded)
	if err != nil {
		return mapKey, fmt.Errorf("decoding a map key: %w", err)
	}
	return mapKey, nil
}

func (c *mapKeyCodec[M]) decodeMember(member []byte) (mapKey M, err error) {
	var ok bool
	if c.buffer, ok = layout.ParseMapKey(c.buffer[:0], member); !ok {
		return mapKey, rawstate.ErrMalformed
	}
	return c.decode(c.buffer)
}
