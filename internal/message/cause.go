package message

import (
	"errors"

	"github.com/cairn-state/cairn/internal/sentinel"
)

// Cause is an error in a message. Between processes only its text survives,
// and whether it wraps ErrFenced or ErrStaleAttempt.
type Cause struct {
	Text   string `cbor:"1,keyasint,omitempty"`
	Fenced bool   `cbor:"2,keyasint,omitempty"`
	Stale  bool   `cbor:"3,keyasint,omitempty"`
	local  error
}

// CauseOf wraps err, which may be nil.
func CauseOf(err error) Cause {
	if err == nil {
		return Cause{}
	}
	return Cause{Text: err.Error(), Fenced: errors.Is(err, sentinel.ErrFenced), Stale: errors.Is(err, sentinel.ErrStaleAttempt), local: err}
}

// Err returns the error, or nil if there was none.
func (c Cause) Err() error {
	if c.local != nil || c.Text == "" {
		return c.local
	}
	return remoteError(c)
}

type remoteError Cause

func (e remoteError) Error() string { return e.Text }

func (e remoteError) Is(target error) bool {
	return e.Fenced && target == sentinel.ErrFenced || e.Stale && target == sentinel.ErrStaleAttempt
}
