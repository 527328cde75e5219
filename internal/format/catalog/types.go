package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/ref"
)

// Types has the shapes of a state's Go types, as package shape prints them. One is
// empty if its codec has none, or if no program has declared it since version 1.
type Types struct {
	Key       string `cbor:"1,keyasint,omitempty" json:"key,omitempty"`
	Namespace string `cbor:"2,keyasint,omitempty" json:"namespace,omitempty"`
	MapKey    string `cbor:"3,keyasint,omitempty" json:"map_key,omitempty"`
	// Values goes with State.Values, but has no empty shapes at its end.
	Values []string `cbor:"4,keyasint,omitempty" json:"values,omitempty"`
	// Revision counts the changes of Values, so that a task that has declared the
	// new ones outranks a task that still carries the old.
	Revision uint64 `cbor:"5,keyasint,omitempty" json:"revision,omitempty"`
	// CanonicalKeys is false for a state whose keys are [shape.Verbatim].
	CanonicalKeys bool `cbor:"6,keyasint,omitempty" json:"canonical_keys,omitempty"`
}

// Value returns the shape of one version of the values.
func (t *Types) Value(version int) string {
	if version < len(t.Values) {
		return t.Values[version]
	}
	return ""
}

// SetValue sets the shape of one version. It may change t.Values in place.
func (t *Types) SetValue(version int, text string) {
	if text != "" {
		t.Values = append(t.Values, make([]string, max(0, version+1-len(t.Values)))...)
		t.Values[version] = text
	}
}

func (s *State) validateTypes() error {
	if len(s.Types.Values) > len(s.Values) {
		return fmt.Errorf("state %q: it has more shapes than value codecs", s.Name)
	}
	for _, text := range append([]string{s.Types.Key, s.Types.Namespace, s.Types.MapKey}, s.Types.Values...) {
		if _, err := shape.Parse(text); err != nil {
			return fmt.Errorf("state %q: %w", s.Name, err)
		}
	}
	return nil
}

// parsed takes the shape of a state that has been validated.
func parsed(text string) *shape.Type {
	t, _ := shape.Parse(text)
	return t
}

// Succeed checks that s, as a program declares it, can read whatever was written
// under stored. It then adds to the types of s what those of stored have to be remembered for.
func (s *State) Succeed(stored *State) error {
	if err := cmp.Or(s.canRead(stored), s.keepsChain(stored)); err != nil {
		return err
	}
	types, err := s.joinTypes(stored, func(version int, old *shape.Type) (*shape.Type, error) {
		return shape.Evolve(old, parsed(s.Types.Value(version)))
	})
	if err != nil {
		return err
	}
	types.Revision, types.CanonicalKeys = stored.Types.Revision, stored.Types.CanonicalKeys
	if !slices.Equal(types.Values, stored.Types.Values) {
		types.Revision++
	}
	s.Types = types
	return nil
}

// joinTypes requires the keys to have kept their shapes, and has join give those of the values.
func (s *State) joinTypes(stored *State, join func(version int, old *shape.Type) (*shape.Type, error)) (types Types, err error) {
	for _, part := range []struct {
		what             string
		declared, stored string
		joined           *string
	}{
		{"key", s.Types.Key, stored.Types.Key, &types.Key},
		{"namespace", s.Types.Namespace, stored.Types.Namespace, &types.Namespace},
		{"map key", s.Types.MapKey, stored.Types.MapKey, &types.MapKey},
	} {
		if err := shape.Same(parsed(part.stored), parsed(part.declared)); err != nil {
			return types, fmt.Errorf("state %q is %w: the type of its %s has changed, so no stored entry would be found: %w; "+
				"keep the type (a tag gives a renamed field its former name), or copy the entries to a state of another name",
				s.Name, ref.ErrIncompatible, part.what, err)
		}
		*part.joined = cmp.Or(part.declared, part.stored)
	}
	for version := range s.Values {
		joined, err := join(version, parsed(stored.Types.Value(version)))
		if err != nil {
			what := "its values"
			if len(s.Values) > 1 {
				what = fmt.Sprintf("version %d of its values, in the chain of codec.Upgrade that must be kept whole,", version)
			}
			return types, fmt.Errorf("state %q is %w: the type of %s has changed: %w", s.Name, ref.ErrIncompatible, what, err)
		}
		types.SetValue(version, joined.String())
	}
	return types, nil
}

// keepsChain refuses a chain of upgrades in which a later version has taken the place
// of an earlier one. Its type may well read the earlier values, but would skip their migration.
func (s *State) keepsChain(stored *State) error {
	for version := range len(stored.Types.Values) {
		declared, was := parsed(s.Types.Value(version)), parsed(stored.Types.Values[version])
		if declared == nil || was == nil {
			continue
		}
		for later := version + 1; later < len(stored.Types.Values); later++ {
			other := parsed(stored.Types.Values[later])
			if other == nil {
				continue
			}
			byShape := shape.Same(was, declared) != nil && shape.Same(other, declared) == nil
			byName := declared.Name != "" && declared.Name != was.Name && declared.Name == other.Name
			if byShape || byName {
				return fmt.Errorf("state %q is %w: version %d of its values has the type that version %d had; "+
					"stored values may be of any version, so keep the whole chain of codec.Upgrade and add to its end",
					s.Name, ref.ErrIncompatible, version, later)
			}
		}
	}
	return nil
}

// mergeTypes returns the types that cover those of two tasks. Longer has every version that other has.
func mergeTypes(longer, other *State) (Types, error) {
	types, err := longer.joinTypes(other, func(version int, older *shape.Type) (*shape.Type, error) {
		newer := parsed(longer.Types.Value(version))
		if cmp.Or(cmp.Compare(longer.Types.Revision, other.Types.Revision), slices.Compare(longer.Types.Values, other.Types.Values)) < 0 {
			older, newer = newer, older
		}
		union, err := shape.Union(older, newer)
		if err != nil {
			return shape.Union(newer, older)
		}
		return union, nil
	})
	types.Key, types.Namespace = max(longer.Types.Key, other.Types.Key), max(longer.Types.Namespace, other.Types.Namespace)
	types.MapKey = max(longer.Types.MapKey, other.Types.MapKey)
	types.Revision = max(longer.Types.Revision, other.Types.Revision)
	types.CanonicalKeys = longer.Types.CanonicalKeys && other.Types.CanonicalKeys
	return types, err
}
