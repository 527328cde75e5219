package shape

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/internal/format/tagged"
)

// Evolve returns the shape of a state's values once a program declares them anew:
// the declared one, with the stored fields that it lacks marked as removed. It
// refuses a change that would misread what is stored, or seems to lose it by mistake.
// Either may be nil, for no shape.
func Evolve(stored, declared *Type) (*Type, error) {
	var e evolution
	t, err := e.start(stored, declared)
	if err == nil {
		err = cmp.Or(e.merged, e.findRename())
	}
	return t, err
}

// Union is Evolve for two shapes that have each been accepted already.
func Union(older, newer *Type) (*Type, error) { return new(evolution).start(older, newer) }

type evolution struct {
	done        map[[2]*Type]*Type
	path        []string
	gone, added []change
	// merged is set if two stored keys of a map could now be one.
	merged error
}

// change is a field that has just gone, or come.
type change struct {
	Field
	path string
	// owner is the evolved type that has it, or nil if it went or came along with its struct.
	owner *Type
	// alone is set if no field of the owner has stayed.
	alone bool
}

func (e *evolution) start(stored, declared *Type) (*Type, error) {
	if stored == nil {
		return declared, nil
	} else if declared == nil {
		return stored, nil
	}
	e.done = map[[2]*Type]*Type{}
	return e.evolve(stored, declared)
}

func (e *evolution) evolve(old, next *Type) (t *Type, err error) {
	if t = e.done[[2]*Type{old, next}]; t != nil {
		return t, nil
	}
	t = &Type{Kind: next.Kind, Size: next.Size, Name: next.Name}
	e.done[[2]*Type{old, next}] = t
	switch {
	case next.Kind == Pointer && old.Kind != Pointer:
		t.Elem, err = e.evolve(old, next.Elem)
	case !holds(old, next):
		err = fmt.Errorf("it is %s, but was %s; convert the stored values with codec.Upgrade", next.brief(), old.brief())
	case next.Kind.HasFields():
		err = e.evolveFields(t, old, next)
	case next.Elem != nil:
		if next.Key != nil {
			t.Key, err = e.evolve(old.Key, next.Key)
		}
		if err == nil && next.Kind == Map {
			e.merged = cmp.Or(e.merged, t.Key.removal(map[*Type]bool{}))
		}
		if err == nil {
			t.Elem, err = e.evolve(old.Elem, next.Elem)
		}
	}
	return t, err
}

// removal names a field that the type of a map's keys has lost.
func (t *Type) removal(seen map[*Type]bool) error {
	if t == nil || seen[t] {
		return nil
	}
	seen[t] = true
	for _, f := range t.Fields {
		if f.Removed {
			return In(f.Name, errors.New("it has been removed from the keys of a map, so two of them could be one; keep it, or convert the stored values with codec.Upgrade"))
		} else if err := f.Type.removal(seen); err != nil {
			return In(f.Name, err)
		}
	}
	return t.Elem.removal(seen)
}

// holds reports whether next has room for every value of old, apart from the types within.
func holds(old, next *Type) bool {
	switch {
	case old.Kind == Uint && next.Kind == Int, (old.Kind == Int || old.Kind == Uint) && next.Kind == Float:
		return old.Size < next.Size
	case old.Kind == Array && next.Kind == Slice:
		return true
	case old.Kind != next.Kind:
		return false
	case old.Kind == Bytes:
		return next.Size == 0 || old.Size > 0 && old.Size <= next.Size
	}
	return old.Size <= next.Size && (old.Name == next.Name || !old.Kind.MarshalsItself())
}

// counterpart returns the field of t that reads what another type stored under name.
func (t *Type) counterpart(name string, other *Type) *Field {
	if f := t.Field(name); f != nil || t.Kind != Object {
		return f
	}
	// Package json falls back on a name in another letter case.
	for i, f := range t.Fields {
		if strings.EqualFold(f.Name, name) && other.Field(f.Name) == nil {
			return &t.Fields[i]
		}
	}
	return nil
}

func (e *evolution) evolveFields(t, old, next *Type) (err error) {
	alone := !slices.ContainsFunc(next.Fields, func(f Field) bool { return old.counterpart(f.Name, next) != nil })
	for _, f := range next.Fields {
		if was := old.counterpart(f.Name, next); was != nil {
			e.path = append(e.path, f.Name)
			f.Type, err = e.evolve(was.Type, f.Type)
			e.path = e.path[:len(e.path)-1]
			if err != nil && was.Removed {
				err = fmt.Errorf("values may still have a removed field of this name, so give it another with a tag, or see to this: %w", err)
			}
			if err != nil {
				return In(f.Name, err)
			}
		} else if !f.New {
			e.added = e.note(e.added, f, t, alone)
		}
		t.Fields = append(t.Fields, f)
	}
	for _, f := range old.Fields {
		if next.counterpart(f.Name, old) != nil {
			continue
		}
		if !f.Removed {
			e.gone = e.note(e.gone, f, t, alone)
		}
		f.Removed = true
		t.Fields = append(t.Fields, f)
	}
	return t.checkIDs()
}

func (t *Type) checkIDs() error {
	owners := map[tagged.FieldID]string{}
	for _, f := range t.Fields {
		id := tagged.IDOf(f.Name)
		if owner, taken := owners[id]; taken && t.Kind == Struct {
			return In(owner, fmt.Errorf("it has the same ID as the removed field %q; give it another stored name with a tag such as `cairn:\"%s2\"`", f.Name, owner))
		}
		owners[id] = f.Name
	}
	return nil
}

func (e *evolution) note(changes []change, f Field, owner *Type, alone bool) []change {
	if owner.Kind == Message { // its fields go by number, so a rename changes nothing
		return changes
	}
	path := strings.Join(append(slices.Clip(e.path), f.Name), ".")
	changes = append(changes, change{Field: f, path: path, owner: owner, alone: alone})
	for _, inner := range f.Type.target().Fields {
		if !inner.Removed && !inner.New {
			changes = append(changes, change{Field: inner, path: path + "." + inner.Name})
		}
	}
	return changes
}

// target returns what a pointer points to, or else t.
func (t *Type) target() *Type {
	if t.Kind == Pointer {
		return t.Elem
	}
	return t
}

func (e *evolution) findRename() error {
	for _, added := range e.added {
		for _, gone := range e.gone {
			switch siblings := added.owner != nil && added.owner == gone.owner; {
			case siblings && (added.alone || strings.EqualFold(added.Name, gone.Name) || alike(gone.Type, added.Type, 0)):
				tag := map[Kind]string{Struct: "cairn", Object: "json"}[added.owner.Kind]
				return In(added.path, fmt.Errorf("it looks like the stored field %q renamed, and would read as zero; "+
					"tag it `%s:%q` to keep the stored values, or `cairn:\",new\"` if it is another field, or convert them with codec.Upgrade", gone.path, tag, gone.Name))
			case added.Name == gone.Name && (added.owner != nil || gone.owner != nil) && alike(gone.Type, added.Type, 0):
				return In(added.path, fmt.Errorf("it looks like the stored field %q moved, and would read as zero; "+
					"convert the values with codec.Upgrade, or tag it `cairn:\",new\"` if it is another field", gone.path))
			}
		}
	}
	return nil
}

// alike reports whether a field of one type could well have become a field of the other.
func alike(a, b *Type, depth int) bool {
	const enough = 8
	a, b = a.target(), b.target()
	family := func(t *Type) Kind {
		if same, has := map[Kind]Kind{Uint: Int, Array: Slice}[t.Kind]; has {
			return same
		}
		return t.Kind
	}
	switch {
	case family(a) != family(b):
		return false
	case a.Kind.HasFields():
		return a.Name != "" && a.Name == b.Name || slices.ContainsFunc(a.Fields, func(f Field) bool { return b.Field(f.Name) != nil })
	case a.Elem != nil:
		return depth == enough || alike(a.Elem, b.Elem, depth+1)
	}
	return a.Name == b.Name
}

// Same returns the first difference between two shapes, or nil. Removed fields and
// the names of structs make none.
func Same(stored, declared *Type) error { return same(stored, declared, map[[2]*Type]bool{}) }

func same(old, next *Type, seen map[[2]*Type]bool) error {
	if old == nil || next == nil || seen[[2]*Type{old, next}] {
		return nil
	}
	seen[[2]*Type{old, next}] = true
	if old.Kind != next.Kind || old.Size != next.Size || old.Kind.MarshalsItself() && old.Name != next.Name {
		return fmt.Errorf("it is %s, but was %s", next.brief(), old.brief())
	}
	if err := same(old.Key, next.Key, seen); err != nil {
		return err
	}
	live := func(t *Type) []Field {
		return slices.DeleteFunc(slices.Clone(t.Fields), func(f Field) bool { return f.Removed })
	}
	was, is := live(old), live(next)
	for i, f := range is {
		switch {
		case i == len(was):
			return In(f.Name, errors.New("it is new"))
		case f.Name != was[i].Name:
			return In(f.Name, fmt.Errorf("it is where %q was", was[i].Name))
		case f.Optional != was[i].Optional:
			return In(f.Name, errors.New("its omitempty or omitzero has changed"))
		}
		if err := same(was[i].Type, f.Type, seen); err != nil {
			return In(f.Name, err)
		}
	}
	if len(was) > len(is) {
		return In(was[len(is)].Name, errors.New("it has been removed"))
	}
	return same(old.Elem, next.Elem, seen)
}
