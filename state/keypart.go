package state

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/rawstate"
)

// forKeys returns the codec that stands for c in a key, a namespace or a map key.
func forKeys[K any](c codec.Codec[K], use shape.KeyUse) (codec.Codec[K], error) {
	if c == nil || c.Name() == "" {
		return nil, errNoCodec
	}
	if _, upgraded := c.(versioned[K]); upgraded {
		return nil, errors.New("only values can have a versioned codec, from codec.Upgrade, since a key is found by its bytes")
	}
	if keys, differs := c.(interface {
		ForKeys(shape.KeyUse) (codec.Codec[K], error)
	}); differs {
		return keys.ForKeys(use)
	}
	return c, nil
}

// keyPart is what a declaration needs to know of the codec of a key, a namespace or a map key.
type keyPart struct {
	name, shape string
	// finds reports why the codec would not find an entry that has these bytes.
	finds func(stored []byte) error
}

// partOf takes a codec that forKeys has accepted.
func partOf[K any](c codec.Codec[K]) keyPart {
	t, _ := shape.Of(c)
	return keyPart{name: c.Name(), shape: t.String(), finds: func(stored []byte) error {
		key, err := c.Decode(stored)
		if err != nil {
			return fmt.Errorf("it cannot read %.100q: %w", stored, err)
		}
		if again, _ := c.Append(nil, key); !bytes.Equal(again, stored) {
			return fmt.Errorf("it would look for %.100q as %.100q", stored, again)
		}
		return nil
	}}
}

// keyDeclaration is a state that is being declared, as the codecs of its keys see it.
type keyDeclaration struct {
	// store is nil if there is none, and stored is zero if the state is new.
	store  *rawstate.Store
	stored catalog.State
	use    shape.KeyUse
	// err is set if stored could not be looked up. adopt returns it.
	err error
}

func beginKeys(store Handle, description *catalog.State) keyDeclaration {
	d := keyDeclaration{store: rawOf(store), use: shape.Canonical}
	if d.store == nil {
		return d
	}
	if d.err = d.store.Guard().Enter(); d.err == nil {
		defer d.store.Guard().Leave()
		var exists bool
		if d.stored, exists = d.store.Stored(description.Name); exists && !d.stored.Types.CanonicalKeys {
			d.use = shape.Verbatim
		}
	}
	description.Types.CanonicalKeys = d.use == shape.Canonical
	return d
}

// keySample is how many stored keys are tried on a type that the catalogue cannot vouch for.
const keySample = 64

// adopt refuses a first shape for keys that were stored without one, if it fits none of them.
func (d *keyDeclaration) adopt(part keyPart, storedName, storedShape string, pick func(rawstate.StoredKey) []byte) error {
	if d.err != nil || part.shape == "" || storedShape != "" || storedName != part.name {
		return d.err
	}
	if err := d.store.Guard().Enter(); err != nil {
		return err
	}
	defer d.store.Guard().Leave()
	sample, err := d.store.SampleKeys(d.stored.Name, keySample)
	var misfit error
	for _, key := range sample {
		if misfit = part.finds(pick(key)); misfit == nil {
			break
		}
	}
	if misfit != nil {
		misfit = fmt.Errorf("the type of its keys is %w: %w; declare the fields that were stored, in their order", ErrIncompatible, misfit)
	}
	return cmp.Or(err, misfit)
}
