// Package sentinel has the errors that package checkpoint exports and documents,
// for the packages that it imports.
package sentinel

import "errors"

// See package checkpoint.
var (
	ErrFenced       = errors.New("another owner has taken over the location")
	ErrStaleAttempt = errors.New("the attempt has ended")
	ErrNoState      = errors.New("no checkpoint or savepoint is stored here")
	ErrExpired      = errors.New("not retained")
)
