package trial

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/bench/internal/workload"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// typedState is a workload.State on Cairn's public API. Like the peer, it declares every shape.
type typedState struct {
	typedJobs
	values *state.Value[int64, int64]
	blobs  *state.Value[int64, []byte]
	lists  *state.List[int64, int64]
	maps   *state.Map[int64, int64, int64]
	timers *state.Timers[int64]
}

func declare(store *cairn.Store) (*typedState, error) {
	var s typedState
	var errs [5]error
	s.values, errs[0] = state.NewValue(store, "count", codec.Int64, codec.Int64)
	s.blobs, errs[1] = state.NewValue(store, "blob", codec.Int64, codec.Bytes)
	s.lists, errs[2] = state.NewList(store, "list", codec.Int64, codec.Int64)
	s.maps, errs[3] = state.NewMap(store, "map", codec.Int64, codec.Int64, codec.Int64)
	s.timers, errs[4] = state.NewEventTimers(store, "timers", codec.Int64)
	return &s, errors.Join(append(errs[:], s.declareJobs(store))...)
}

func errMissing[K any](key K) error {
	return fmt.Errorf("%w: key %v is missing", workload.ErrWrongState, key)
}

func (s *typedState) Get(key int64) (int64, error) {
	value, found, err := s.values.Get(key)
	if !found {
		return 0, cmp.Or(err, errMissing(key))
	}
	return value, err
}

func (s *typedState) FirstByte(key int64) (byte, error) {
	blob, _, err := s.blobs.Get(key)
	if len(blob) == 0 {
		return 0, cmp.Or(err, errMissing(key))
	}
	return blob[0], err
}

func (s *typedState) Put(key, value int64) error             { return s.values.Set(key, value) }
func (s *typedState) PutBlob(key int64, blob []byte) error   { return s.blobs.Set(key, blob) }
func (s *typedState) Prefetch(keys []int64) error            { return s.blobs.Prefetch(keys...) }
func (s *typedState) Append(key, element int64) error        { return s.lists.Append(key, element) }
func (s *typedState) PutField(key, field, value int64) error { return s.maps.Put(key, field, value) }
func (s *typedState) SetTimer(key, at int64) error           { return s.timers.Set(key, at) }

func (s *typedState) SumFields(key int64) (sum int64, _ error) {
	for field, err := range s.maps.All(key) {
		if err != nil {
			return 0, err
		}
		sum += field.Key + field.Value
	}
	return sum, nil
}

func (s *typedState) FireTimers(to int64) (sum int64, err error) {
	err = s.timers.Advance(to, func(key, _ int64) error {
		sum += key
		return nil
	})
	return sum, err
}

// firstRead shows that a restored store serves reads.
func (s *typedState) firstRead(shape workload.Shape) (err error) {
	switch shape {
	case workload.Values:
		_, err = s.Get(0)
	case workload.Blobs:
		_, err = s.FirstByte(0)
	case workload.Lists:
		_, err = s.lists.Get(0)
	case workload.Maps:
		_, err = s.SumFields(0)
	case workload.Timers:
		_, _, err = s.timers.Next()
	case workload.Jobs:
		_, _, err = s.deadlines.Next()
	}
	return err
}

func (s *typedState) Digest() (d workload.Digest, _ error) {
	for entry, err := range s.values.All() {
		if err != nil {
			return d, err
		}
		d.Add(entry.Key, 0, entry.Value)
	}
	for entry, err := range s.blobs.All() {
		if err != nil {
			return d, err
		}
		d.AddBlob(entry.Key, entry.Value)
	}
	err := errors.Join(s.addTo(&d), s.digestLists(&d), s.digestMaps(&d), s.timers.Advance(state.EndOfInput, func(key, at int64) error {
		d.Add(key, at, 0)
		return nil
	}))
	return d, err
}

func (s *typedState) digestLists(d *workload.Digest) error {
	for key, err := range s.lists.Keys() {
		if err != nil {
			return err
		}
		list, err := s.lists.Get(key)
		if err != nil {
			return err
		}
		for i, element := range list {
			d.Add(key, int64(i), element)
		}
	}
	return nil
}

func (s *typedState) digestMaps(d *workload.Digest) error {
	for key, err := range s.maps.Keys() {
		if err != nil {
			return err
		}
		for field, err := range s.maps.All(key) {
			if err != nil {
				return err
			}
			d.Add(key, field.Key, field.Value)
		}
	}
	return nil
}
