// Package objectname makes and parses the names of objects, and holds the argument checks that every store shares.
package objectname

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// SavepointManifest is the name of a savepoint's manifest.
const SavepointManifest = "manifest"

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

// CheckPrefix refuses a prefix that no object's name can have.
func CheckPrefix(prefix string) error {
	dir, _ := path.Split(prefix)
	return Check(dir + "name")
}

// CutScheme splits a URL after "://", and gives its scheme in lower case. A path has no scheme.
func CutScheme(location string) (scheme, rest string) {
	scheme, rest, isURL := strings.Cut(location, "://")
	if !isURL || len(scheme) < 2 || strings.ContainsAny(scheme, `/\`) { // one letter is a Windows drive
		return "", location
	}
	return strings.ToLower(scheme), rest
}
