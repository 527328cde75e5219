package simulation

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

const (
	// Each record adds a key that is never used again, and clears the oldest of soakKeys.
	soakKeys    = 100_000
	soakPerTick = 1000
)

// soakValue does not compress, so that sizes on disk follow the number of keys.
func soakValue(key int64) []byte {
	random := rand.NewPCG(uint64(key), 0)
	value := make([]byte, 0, 64)
	for len(value) < cap(value) {
		value = binary.LittleEndian.AppendUint64(value, random.Uint64())
	}
	return value
}

type soakStore struct {
	*cairn.Store
	values *state.Value[int64, []byte]
	next   *state.Cell[int64]
	visits *visits
}

func openSoakStore(t *testing.T, options cairn.Options) soakStore {
	store, err := cairn.Open(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	s := soakStore{Store: store}
	s.values, err = state.NewValue(store, "values", codec.Int64, codec.Bytes)
	must(t, err)
	s.next, err = state.NewCell(store, "next", codec.Int64)
	must(t, err)
	s.visits, err = openVisits(store)
	must(t, err)
	return s
}

func (s soakStore) churn(t *testing.T) {
	first, _, err := s.next.Get()
	must(t, err)
	for key := first; key < first+soakPerTick; key++ {
		if oldest := key - soakKeys; oldest >= 0 {
			value, _, err := s.values.Get(oldest)
			must(t, errors.Join(err, s.values.Clear(oldest)))
			if !bytes.Equal(value, soakValue(oldest)) {
				t.Fatalf("key %d has the value %x", oldest, value)
			}
		}
		must(t, s.values.Set(key, soakValue(key)))
	}
	must(t, errors.Join(s.visits.add(first, first+soakPerTick), s.next.Set(first+soakPerTick)))
}

// check returns the number of records that the state reflects, exactly.
func (s soakStore) check(t *testing.T) (records int64) {
	records, _, err := s.next.Get()
	must(t, err)
	var count int64
	for entry, err := range s.values.All() {
		must(t, err)
		if count++; entry.Key < records-soakKeys || entry.Key >= records || !bytes.Equal(entry.Value, soakValue(entry.Key)) {
			t.Fatalf("after %d records, key %d has the value %x", records, entry.Key, entry.Value)
		}
	}
	if count != min(records, soakKeys) {
		t.Fatalf("after %d records there are %d keys", records, count)
	}
	return records
}

// checkNewest requires a follower to have its checkpoint's last key, and none after it.
func checkNewest(follower *cairn.Follower) error {
	err := follower.Read(func(view *cairn.View) error {
		values, err1 := state.NewValue(view, "values", codec.Int64, codec.Bytes)
		next, err2 := state.NewCell(view, "next", codec.Int64)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		records, _, err1 := next.Get()
		last, _, err2 := values.Get(records - 1)
		_, ahead, err := values.Get(records)
		if err = errors.Join(err1, err2, err); err == nil && (ahead || records > 0 && !bytes.Equal(last, soakValue(records-1))) {
			err = fmt.Errorf("%w: a follower after %d records", errWrongState, records)
		}
		return err
	})
	if errors.Is(err, cairn.ErrNoState) {
		return nil
	}
	return err
}
