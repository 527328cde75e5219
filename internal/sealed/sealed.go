// Package sealed lets a public type carry a value that only Cairn's own packages can reach.
// The type embeds a Box under an unexported alias, and so gains no exported field or method.
package sealed

// Box holds a value.
type Box[T any] struct{ value T }

func (b Box[T]) open() T { return b.value }

func (b *Box[T]) fill(value T) { b.value = value }

// Open returns the value in a carrier.
func Open[T any](carrier interface{ open() T }) T { return carrier.open() }

// In returns a carrier of type C that holds value.
func In[C any, P interface {
	*C
	fill(T)
}, T any](value T) (carrier C) {
	P(&carrier).fill(value)
	return carrier
}
