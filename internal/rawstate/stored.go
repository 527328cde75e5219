package rawstate

import (
	"bytes"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/statebackend"
)

// Stored returns the description of a state, or false if there is none of that name.
func (s *Store) Stored(name string) (catalog.State, bool) {
	if e := s.states[name]; e != nil {
		return e.State, true
	}
	return catalog.State{}, false
}

// Owns reports whether an encoded key belongs to this task.
func (s *Store) Owns(key []byte) bool {
	return s.groups.Contains(statebackend.KeyGroup(key, s.keyGroups))
}

// StoredKey is the encoded parts of an entry's key. Those that its state lacks are empty.
type StoredKey struct{ Key, Namespace, MapKey []byte }

// SampleKeys returns the keys of up to n entries of a state that has not been declared.
func (s *Store) SampleKeys(name string, n int) (sample []StoredKey, err error) {
	e := s.states[name]
	if e == nil || s.err != nil {
		return nil, s.err
	}
	id, keyed := e.ID()
	if !keyed {
		for _, element := range e.restored[:min(n, len(e.restored))] {
			mapKey, _, _ := layout.ParseBroadcast(element)
			sample = append(sample, StoredKey{MapKey: mapKey})
		}
		return sample, nil
	}
	visit := func(whole, _ []byte) bool {
		var k StoredKey
		if whole = bytes.Clone(whole); id.Shape() == statebackend.Queue {
			_, k.Key, k.Namespace, _ = layout.ParseTimer(whole[bytekey.HeaderSize:])
		} else {
			var member []byte
			k.Key, k.Namespace, member, _ = layout.ParseKey(whole)
			k.MapKey, _ = layout.ParseMapKey(nil, member)
		}
		sample = append(sample, k)
		return len(sample) < n
	}
	for cursor, done := s.keyed.Walk(id), false; !done && err == nil && len(sample) < n; {
		done, err = cursor.Next(visit)
	}
	return sample, err
}
