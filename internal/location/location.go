// Package location opens the store that a command-line argument names.
package location

import (
	"context"

	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

// Open returns the store in a directory or at an s3:// URL, and refuses other URLs.
func Open(ctx context.Context, location string) (storage.Storage, error) {
	return s3.OpenLocation(ctx, location)
}
