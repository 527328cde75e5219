package state

import (
	"iter"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// Value holds one value for each key.
type Value[K, V any] struct{ single[K, V] }

// NewValue declares a [Value].
func NewValue[K, V any](store Handle, name string, keys codec.Codec[K], values codec.Codec[V], options ...Option) (*Value[K, V], error) {
	v := &Value[K, V]{}
	if err := v.declare(store, catalog.State{Name: name, Kind: catalog.Value}, keys, values, options); err != nil {
		return nil, err
	}
	return v, nil
}

// Set makes value the value of key, without reading the old one.
func (v *Value[K, V]) Set(key K, value V) error { return v.set(key, value) }

// Merge combines the values of the sources, in order, into that of target, and
// clears the sources. Keys without a value are passed over.
func (v *Value[K, V]) Merge(combine func(a, b V) V, target K, sources ...K) error {
	return v.mergeWith(combine, target, sources)
}

// single is a state with one stored value for each key.
type single[K, V any] struct{ keyed[K, V] }

// Get returns the value of key, or the zero value and false if it has none.
func (s *single[K, V]) Get(key K) (value V, found bool, err error) { return s.read(key, rawstate.Use) }

// Peek is Get, but never refreshes a TTL.
func (s *single[K, V]) Peek(key K) (value V, found bool, err error) {
	return s.read(key, rawstate.Peek)
}

// All yields each key of this task with its value, as Keys yields the keys.
// The value is the one at the moment when it is yielded.
func (s *single[K, V]) All() iter.Seq2[Entry[K, V], error] {
	return func(yield func(Entry[K, V], error) bool) {
		if err := s.table.Guard().Enter(); err != nil {
			yieldError(yield, s.fail(err))
			return
		}
		defer s.table.Guard().Leave()
		scanner := s.table.Walk()
		defer scanner.Close()
		for scanner.Next() {
			var entry Entry[K, V]
			var err error
			if entry.Key, err = s.decodeKey(scanner.Key); err == nil {
				entry.Value, err = s.values.decode(scanner.Value)
			}
			if !yieldOutside(s.table.Guard(), yield, entry, s.fail(err)) || err != nil {
				return
			}
		}
		yieldErrorOutside(s.table.Guard(), yield, s.fail(scanner.Err()))
	}
}

func (s *single[K, V]) read(key K, read rawstate.Read) (value V, found bool, err error) {
	if err := s.table.Guard().Enter(); err != nil {
		return value, false, s.fail(err)
	}
	defer s.table.Guard().Leave()
	whole, err := s.locate(key)
	if err == nil {
		found, err = s.get(&value, whole, read)
	}
	return value, found, s.fail(err)
}

func (s *single[K, V]) set(key K, value V) error {
	if err := s.table.EnterToWrite(); err != nil {
		return s.fail(err)
	}
	defer s.table.Guard().Leave()
	whole, err := s.locate(key)
	if err == nil {
		err = s.put(whole, &value)
	}
	return s.fail(err)
}

func (s *single[K, V]) mergeWith(combine func(a, b V) V, target K, sources []K) error {
	if combine == nil {
		return s.fail(errNoFunc)
	}
	return s.merge(target, sources, func(target []byte, sources [][]byte) error {
		var merged V
		have, err := s.get(&merged, target, rawstate.Peek)
		if err != nil {
			return err
		}
		var taken [][]byte
		for _, source := range sources {
			var value V
			found, err := s.get(&value, source, rawstate.Peek)
			if err != nil {
				return err
			}
			if !found {
				continue
			}
			if have {
				value = combineOutside(s.table.Guard(), combine, merged, value)
			}
			merged, have, taken = value, true, append(taken, source)
		}
		if len(taken) > 0 {
			err = s.put(target, &merged)
		}
		for i := 0; err == nil && i < len(taken); i++ {
			err = s.table.Delete(taken[i])
		}
		return err
	})
}
