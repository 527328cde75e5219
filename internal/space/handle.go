package space

// Handle is whatever states can be declared on.
type Handle interface{ space() *Space }

// Embedded makes a Handle of the struct that embeds it, and adds nothing to
// that struct's exported methods.
type Embedded struct{ embedded *Space }

func (e Embedded) space() *Space { return e.embedded }

// Embed returns a handle on s.
func Embed(s *Space) Embedded { return Embedded{embedded: s} }

// Of returns the space behind a handle, or nil if there is none.
func Of(handle Handle) *Space {
	if handle == nil {
		return nil
	}
	return handle.space()
}
