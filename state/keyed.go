package state

import (
	"iter"
	"slices"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// Entry is a key and its value.
type Entry[K, V any] struct {
	Key   K
	Value V
}

// keyed is what values, lists, maps and aggregates have in common.
type keyed[K, V any] struct {
	table  *rawstate.Table
	keys   keyCodec[K]
	values valueCodec[V]
	buffer []byte
	// longKeys is set while keys are too long to be built in place.
	longKeys bool
}

func (s *keyed[K, V]) declare(store Handle, description catalog.State, keys codec.Codec[K], values codec.Codec[V], options []Option) (err error) {
	s.buffer = make([]byte, 0, keyBufferSize)
	var keysErr, valuesErr, optionErr error
	s.keys, keysErr = declareKeys(store, &description, keys)
	s.values, valuesErr = declareValues(&description, values)
	for _, option := range options {
		if option != nil && optionErr == nil {
			optionErr = option.apply(&description)
		}
	}
	s.table, err = declare(store, description, (*rawstate.Store).Table, keysErr, valuesErr, optionErr)
	return err
}

// fail adds the state's name to an error that is not nil.
func (s *keyed[K, V]) fail(err error) error {
	if err == nil {
		return nil
	}
	return named(s.table.Name, err)
}

// keyBufferSize has room for the usual key and a member after it.
const keyBufferSize = 256

// locate returns the Point key or the row of k, lent until the next call.
func (s *keyed[K, V]) locate(k K) ([]byte, error) {
	if s.keys.split != nil || s.longKeys {
		return s.locateAny(k)
	}
	b, err := s.keys.whole.Append(s.buffer[:rawstate.KeyRoom], k)
	if err == nil {
		if whole, ok := s.table.FinishKey(b); ok {
			return whole, nil
		}
	}
	return s.locateAny(k)
}

func (s *keyed[K, V]) locateAny(k K) ([]byte, error) {
	key, namespace, err := s.keys.encode(k)
	if err != nil {
		return nil, err
	}
	s.longKeys = len(key) > rawstate.ShortKey
	whole, err := s.table.AppendKey(s.buffer[:0], key, namespace)
	if len(whole) > cap(s.buffer)-keyBufferSize/4 {
		whole = slices.Grow(whole, keyBufferSize)
		s.buffer = whole
	}
	return whole, err
}

// locateAll returns new slices.
func (s *keyed[K, V]) locateAll(keys []K) ([][]byte, error) {
	all := make([][]byte, len(keys))
	var data []byte
	for i, key := range keys {
		whole, err := s.locate(key)
		if err != nil {
			return nil, err
		}
		if cap(data)-len(data) < len(whole) {
			data = make([]byte, 0, len(whole)*min(len(keys)-i, prefetchChunk))
		}
		data = append(data, whole...)
		all[i] = slices.Clip(data[len(data)-len(whole):])
	}
	return all, nil
}

// prefetchChunk is how many located keys share one allocation.
const prefetchChunk = 64

func (s *keyed[K, V]) get(value *V, whole []byte, read rawstate.Read) (found bool, err error) {
	stored, found, err := s.table.Get(whole, read)
	if found && err == nil {
		err = s.values.decodeInto(value, stored)
	}
	return found && err == nil, err
}

func (s *keyed[K, V]) put(whole []byte, value *V) error {
	stored, err := s.values.encode(s.table.Stamp(whole), value)
	if err != nil {
		return err
	}
	return s.table.Put(whole, stored)
}

// merge locates the target and the sources, leaves out the sources that repeat
// one before, and runs a change of several keys on them.
func (s *keyed[K, V]) merge(target K, sources []K, change func(target []byte, sources [][]byte) error) error {
	if err := s.table.EnterToWrite(); err != nil {
		return s.fail(err)
	}
	defer s.table.Guard().Leave()
	all, err := s.locateAll(append([]K{target}, sources...))
	if err != nil {
		return s.fail(err)
	}
	seen := make(map[string]bool, len(all))
	all = slices.DeleteFunc(all, func(whole []byte) bool {
		repeat := seen[string(whole)]
		seen[string(whole)] = true
		return repeat
	})
	return s.fail(s.table.Together(func() error { return change(all[0], all[1:]) }))
}

// Clear removes all that is stored for key. With namespaces, it clears only the one given.
func (s *keyed[K, V]) Clear(key K) error {
	if err := s.table.EnterToWrite(); err != nil {
		return s.fail(err)
	}
	defer s.table.Guard().Leave()
	whole, err := s.locate(key)
	if err == nil {
		err = s.table.Clear(whole)
	}
	return s.fail(err)
}

// Prefetch loads the given keys together, so that using them next is quicker
// where they are not in memory. It changes nothing.
func (s *keyed[K, V]) Prefetch(keys ...K) error {
	if err := s.table.Guard().Enter(); err != nil {
		return s.fail(err)
	}
	defer s.table.Guard().Leave()
	all, err := s.locateAll(keys)
	if err == nil {
		err = s.table.Prefetch(all)
	}
	return s.fail(err)
}

// Keys yields each key of this task that has something stored, once, in no
// useful order. It refreshes no TTL. Keys cleared during the loop are not
// yielded afterwards; keys added during it may or may not be.
func (s *keyed[K, V]) Keys() iter.Seq2[K, error] {
	return func(yield func(K, error) bool) {
		if err := s.table.Guard().Enter(); err != nil {
			yieldError(yield, s.fail(err))
			return
		}
		defer s.table.Guard().Leave()
		scanner := s.table.Walk()
		defer scanner.Close()
		for scanner.Next() {
			key, err := s.decodeKey(scanner.Key)
			if !yieldOutside(s.table.Guard(), yield, key, s.fail(err)) || err != nil {
				return
			}
		}
		yieldErrorOutside(s.table.Guard(), yield, s.fail(scanner.Err()))
	}
}

// decodeKey returns the user's key in a whole key.
func (s *keyed[K, V]) decodeKey(whole []byte) (k K, err error) {
	key, namespace, _, ok := layout.ParseKey(whole)
	if !ok {
		return k, rawstate.ErrMalformed
	}
	return s.keys.decode(key, namespace)
}

// isEmpty reports whether the row of key has no live member.
func (s *keyed[K, V]) isEmpty(key K) (bool, error) {
	if err := s.table.Guard().Enter(); err != nil {
		return false, s.fail(err)
	}
	defer s.table.Guard().Leave()
	row, err := s.locate(key)
	if err != nil {
		return false, s.fail(err)
	}
	empty, err := s.table.IsEmpty(row)
	return empty, s.fail(err)
}

// collect gathers all that an iterator yields.
func collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

// yieldError ends an iteration with err, unless that is nil.
func yieldError[T any](yield func(T, error) bool, err error) {
	if err != nil {
		var zero T
		yield(zero, err)
	}
}
