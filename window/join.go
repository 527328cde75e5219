package window

import (
	"github.com/cairn-state/cairn/codec"
)

// Side describes one input of a join.
type Side[K, V any] struct {
	// Records is the codec that the records are stored with.
	Records codec.Codec[V]
	// Late is called for each record that comes too late.
	Late func(Late[K, V]) error
	// Outer gives a record that finds no partner a result of its own, once it is sure to find none.
	Outer bool
}

// Joined is a result of a join. It has both records, unless it is that of an outer [Side].
type Joined[K, L, R any] struct {
	Key               K
	Left              L
	Right             R
	LeftAt, RightAt   int64
	HasLeft, HasRight bool
}
