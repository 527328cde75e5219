package state

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/statebackend"
)

// Scoped is a key within a namespace, such as a window.
type Scoped[K, N any] struct {
	Key       K
	Namespace N
}

// In returns key within namespace.
func In[K, N any](key K, namespace N) Scoped[K, N] { return Scoped[K, N]{key, namespace} }

// Namespaced returns the key codec of a state that has namespaces. Each namespace
// of a key holds its own data, but only the key decides which task owns it.
// Anywhere else than as a state's key codec, it encodes a pair.
func Namespaced[K, N any](keys codec.Codec[K], namespaces codec.Codec[N]) codec.Codec[Scoped[K, N]] {
	if keys == nil || namespaces == nil {
		return nil
	}
	return &namespaced[K, N]{keys: keys, namespaces: namespaces, pair: codec.PairOf(keys, namespaces)}
}

// splitter is a codec of keys that have a namespace.
type splitter[K any] interface {
	// Nested reports whether the key has a namespace of its own.
	Nested() bool
	Parts() (key, namespace keyPart)
	// AppendSplit appends the key and then the namespace, and says where they meet.
	AppendSplit(dst []byte, key K) (both []byte, middle int, err error)
	DecodeSplit(key, namespace []byte) (K, error)
}

type namespaced[K, N any] struct {
	keys       codec.Codec[K]
	namespaces codec.Codec[N]
	pair       codec.Codec[codec.Pair[K, N]]
}

func (n *namespaced[K, N]) Name() string { return n.pair.Name() }

func (n *namespaced[K, N]) PreservesOrder() bool { return codec.PreservesOrder(n.pair) }

func (n *namespaced[K, N]) Append(dst []byte, key Scoped[K, N]) ([]byte, error) {
	return n.pair.Append(dst, codec.Pair[K, N]{First: key.Key, Second: key.Namespace})
}

func (n *namespaced[K, N]) Decode(data []byte) (Scoped[K, N], error) {
	pair, err := n.pair.Decode(data)
	return In(pair.First, pair.Second), err
}

func (n *namespaced[K, N]) Shape() (*shape.Type, error) { return shape.Of(n.pair) }

func (n *namespaced[K, N]) ForKeys(use shape.KeyUse) (codec.Codec[Scoped[K, N]], error) {
	keys, keysErr := forKeys(n.keys, use)
	namespaces, err := forKeys(n.namespaces, use)
	return Namespaced(keys, namespaces), cmp.Or(keysErr, err)
}

func (n *namespaced[K, N]) Nested() bool {
	_, nested := n.keys.(splitter[K])
	return nested
}

func (n *namespaced[K, N]) Parts() (key, namespace keyPart) {
	return partOf(n.keys), partOf(n.namespaces)
}

func (n *namespaced[K, N]) AppendSplit(dst []byte, key Scoped[K, N]) (both []byte, middle int, err error) {
	if dst, err = n.keys.Append(dst, key.Key); err != nil {
		return nil, 0, err
	}
	both, err = n.namespaces.Append(dst, key.Namespace)
	return both, len(dst), err
}

func (n *namespaced[K, N]) DecodeSplit(key, namespace []byte) (scoped Scoped[K, N], err error) {
	if scoped.Key, err = n.keys.Decode(key); err == nil {
		scoped.Namespace, err = n.namespaces.Decode(namespace)
	}
	return scoped, err
}

// keyCodec encodes a state's keys, with or without namespaces.
type keyCodec[K any] struct {
	whole codec.Codec[K]
	// split is nil without namespaces.
	split  splitter[K]
	buffer []byte

	// routed is set if the state keeps floats verbatim, while a Router sends -0 where 0
	// is, and all NaNs to one task. It encodes a key that store would otherwise not own.
	routed *keyCodec[K]
	store  *rawstate.Store
}

func newKeyCodec[K any](c codec.Codec[K], use shape.KeyUse) (keys keyCodec[K], err error) {
	if keys.whole, err = forKeys(c, use); err != nil {
		return keys, err
	}
	if keys.split, _ = keys.whole.(splitter[K]); keys.split != nil && keys.split.Nested() {
		return keys, errors.New("a key cannot have two namespaces; use a pair as the namespace")
	}
	return keys, nil
}

// declareKeys returns the codec of a state's keys, and enters it in the description.
func declareKeys[K any](store Handle, description *catalog.State, c codec.Codec[K]) (keyCodec[K], error) {
	d := beginKeys(store, description)
	keys, err := newKeyCodec(c, d.use)
	if err != nil {
		return keys, err
	}
	key, namespace := partOf(c), keyPart{}
	if split, ok := c.(splitter[K]); ok {
		key, namespace = split.Parts()
	}
	description.Key, description.Types.Key = key.name, key.shape
	description.Namespace, description.Types.Namespace = namespace.name, namespace.shape
	if d.use == shape.Verbatim && strings.Contains(key.name, "float") {
		routed, _ := newKeyCodec(c, shape.Routing) // it refuses no more than Verbatim
		keys.routed, keys.store = &routed, d.store
	}
	return keys, cmp.Or(
		d.adopt(key, d.stored.Key, d.stored.Types.Key, func(k rawstate.StoredKey) []byte { return k.Key }),
		d.adopt(namespace, d.stored.Namespace, d.stored.Types.Namespace, func(k rawstate.StoredKey) []byte { return k.Namespace }),
	)
}

// declareMapKeys is declareKeys for the keys within a map.
func declareMapKeys[M any](store Handle, description *catalog.State, c codec.Codec[M]) (mapKeyCodec[M], error) {
	d := beginKeys(store, description)
	keys, err := forKeys(c, d.use)
	if err != nil {
		return mapKeyCodec[M]{}, err
	}
	part := partOf(c)
	description.MapKey, description.Types.MapKey = part.name, part.shape
	err = d.adopt(part, d.stored.MapKey, d.stored.Types.MapKey, func(k rawstate.StoredKey) []byte { return k.MapKey })
	return mapKeyCodec[M]{codec: keys, ordered: codec.PreservesOrder(c)}, err
}

// encode lends its results until the next call.
func (c *keyCodec[K]) encode(k K) (key, namespace []byte, err error) {
	var both []byte
	var middle int
	if c.split == nil {
		both, err = c.whole.Append(c.buffer[:0], k)
		middle = len(both)
	} else {
		both, middle, err = c.split.AppendSplit(c.buffer[:0], k)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("encoding a key: %w", err)
	}
	if c.routed != nil && !c.store.Owns(both[:middle]) {
		return c.routed.encode(k)
	}
	if cap(both) != cap(c.buffer) {
		c.buffer = rawstate.Reuse(both)
	}
	return both[:middle], both[middle:], nil
}

func (c *keyCodec[K]) decode(key, namespace []byte) (k K, err error) {
	if c.split == nil {
		k, err = c.whole.Decode(key)
	} else {
		k, err = c.split.DecodeSplit(key, namespace)
	}
	if err != nil {
		return k, fmt.Errorf("decoding a key: %w", err)
	}
	return k, nil
}

// Router tells which task owns a key, so that records can be sent there. It needs
// no store, and any goroutine may call it.
type Router[K any] struct {
	keyGroups, parallelism int
	// codecs holds a *keyCodec[K] for each goroutine at work.
	codecs sync.Pool
}

// NewRouter returns the router of an operator. The codec must be the one that
// its states have for their keys; namespaces make no difference.
func NewRouter[K any](keys codec.Codec[K], keyGroups, parallelism int) (*Router[K], error) {
	if parallelism < 1 || parallelism > keyGroups || keyGroups > statebackend.MaxKeyGroups {
		return nil, fmt.Errorf("cannot route to %d tasks over %d key groups: need 1 <= tasks <= key groups <= %d",
			parallelism, keyGroups, statebackend.MaxKeyGroups)
	}
	model, err := newKeyCodec(keys, shape.Routing)
	if err != nil {
		return nil, err
	}
	r := &Router[K]{keyGroups: keyGroups, parallelism: parallelism}
	r.codecs.New = func() any { return new(model) }
	return r, nil
}

// KeyGroup returns the group of key. It does not depend on the parallelism.
func (r *Router[K]) KeyGroup(key K) (int, error) {
	keys := r.codecs.Get().(*keyCodec[K])
	defer r.codecs.Put(keys)
	encoded, _, err := keys.encode(key)
	if err = cmp.Or(err, rawstate.CheckKey("key", encoded)); err != nil {
		return 0, err
	}
	return statebackend.KeyGroup(encoded, r.keyGroups), nil
}

// Task returns the index of the task that owns key.
func (r *Router[K]) Task(key K) (int, error) {
	group, err := r.KeyGroup(key)
	return statebackend.TaskOf(group, r.keyGroups, r.parallelism), err
}
