package ref

import (
	"errors"
	"fmt"
)

// ErrNewerFormat is wrapped by the error for data that a later release of Cairn wrote.
var ErrNewerFormat = errors.New("written in a newer format; upgrade Cairn to read it")

// ErrIncompatible is wrapped by the error for a job or a declaration that does not fit what is stored.
var ErrIncompatible = errors.New("incompatible with the existing state")

// DamageError reports an object or a local table that is missing, or is not what was written.
type DamageError struct {
	// Object is the name of the object or file.
	Object string
	Err    error
}

// Error names the object and the damage.
func (e *DamageError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.Object, e.Err) }

// Unwrap returns the cause.
func (e *DamageError) Unwrap() error { return e.Err }
