package rawstate

// Handle is whatever states can be declared on.
type Handle interface{ raw() *Store }

// Embedded makes a Handle of the struct that embeds it, and adds nothing to
// that struct's exported methods.
type Embedded struct{ embedded *Store }

func (e Embedded) raw() *Store { return e.embedded }

// Embed returns a handle on s.
func Embed(s *Store) Embedded { return Embedded{embedded: s} }

// Of returns the store behind a handle, or nil if there is none.
func Of(handle Handle) *Store {
	if handle == nil {
		return nil
	}
	return handle.raw()
}
