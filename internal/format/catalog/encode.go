package catalog

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

type record struct {
	States []State `cbor:"1,keyasint"`
}

var format = wire.Format[record]{Magic: "CAIRNCAT", Version: 2}

// Encode checks the states, which may come in any order, and encodes them.
// No states give no bytes.
func Encode(states []State) ([]byte, error) {
	if len(states) == 0 {
		return nil, nil
	}
	if err := Check(states); err != nil {
		return nil, err
	}
	sorted := slices.SortedFunc(slices.Values(states), func(a, b State) int { return cmp.Compare(a.Name, b.Name) })
	return format.Encode(&record{States: sorted})
}

// Decode returns the states that Encode was given, sorted by name.
func Decode(encoded []byte) ([]State, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	var decoded record
	err := format.Decode(encoded, &decoded)
	if err == nil {
		err = Check(decoded.States)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the catalogue of states: %w", err)
	}
	return decoded.States, nil
}

// Check reports a state that is not valid, or two that share a name or an ID.
func Check(states []State) error {
	names := make(map[string]bool, len(states))
	owners := make(map[statebackend.StateID]string, len(states))
	for i := range states {
		state := &states[i]
		if err := state.Validate(); err != nil {
			return err
		}
		if names[state.Name] {
			return fmt.Errorf("state %q is listed twice", state.Name)
		}
		names[state.Name] = true
		id, keyed := state.ID()
		if !keyed {
			continue
		}
		if owner, taken := owners[id]; taken {
			return fmt.Errorf("state %q is %w %q: their names hash to one ID, so rename the new one", state.Name, ref.ErrIncompatible, owner)
		}
		owners[id] = state.Name
	}
	return nil
}

// Merge returns the union, by name, of the catalogues of an operator's tasks.
// Their order does not matter. The result may alias one of them.
func Merge(encoded [][]byte) ([]byte, error) {
	distinct := slices.DeleteFunc(slices.Clone(encoded), func(one []byte) bool { return len(one) == 0 })
	distinct = slices.CompactFunc(distinct, bytes.Equal)
	if len(distinct) == 1 {
		return distinct[0], nil
	}
	slices.SortFunc(distinct, bytes.Compare)
	distinct = slices.CompactFunc(distinct, bytes.Equal)
	merged := map[string]State{}
	for _, one := range distinct {
		states, err := Decode(one)
		if err != nil {
			return nil, err
		}
		for _, state := range states {
			if other, seen := merged[state.Name]; seen {
				if state, err = mergeState(state, other); err != nil {
					return nil, fmt.Errorf("the tasks of one operator disagree: %w", err)
				}
			}
			merged[state.Name] = state
		}
	}
	return Encode(slices.Collect(maps.Values(merged)))
}

func mergeState(a, b State) (State, error) {
	if len(a.Values) < len(b.Values) {
		a, b = b, a
	}
	err := a.canRead(&b)
	if err == nil {
		a.Types, err = mergeTypes(&a, &b)
	}
	if err != nil {
		return State{}, err
	}
	if compareExpiry(&a, &b) < 0 {
		a.TTL, a.Since, a.Revision = b.TTL, b.Since, b.Revision
	}
	return a, nil
}

// compareExpiry is a total order in which the newer setting, and then the one
// that keeps values longer, is the greater.
func compareExpiry(a, b *State) int {
	rank := func(s *State) []int64 {
		rank := []int64{int64(s.TTL.Clock), s.TTL.Millis, 0}
		if s.TTL.RefreshOnRead {
			rank[2] = 1
		}
		if s.Since != nil {
			rank = append(rank, *s.Since)
		}
		return rank
	}
	return cmp.Or(cmp.Compare(a.Revision, b.Revision), slices.Compare(rank(a), rank(b)))
}
