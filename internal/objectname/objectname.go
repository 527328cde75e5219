// Package objectname holds the argument checks that every store shares.
package objectname

import (
	"fmt"
	"io/fs"
)

// Check refuses a name that no object can have.
func Check(name string) error {
	if name == "." || !fs.ValidPath(name) {
		return fmt.Errorf("%w: an object's name is a clean, relative, slash-separated path", fs.ErrInvalid)
	}
	return nil
}

// CheckCreate refuses bad arguments to a store's Create.
func CheckCreate(name string, size int64) error {
	if size < 0 {
		return fmt.Errorf("%w: size %d", fs.ErrInvalid, size)
	}
	return Check(name)
}

// CheckRead refuses bad arguments to a store's Read. A length of -1 means the rest.
func CheckRead(name string, offset, length int64) error {
	if offset < 0 || length < -1 {
		return fmt.Errorf("%w: offset %d, length %d", fs.ErrInvalid, offset, length)
	}
	return Check(name)
}
