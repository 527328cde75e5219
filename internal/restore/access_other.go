//go:build !unix

package restore

import "io/fs"

// On these systems the cache and the temporary directory are each user's own.

func isPrivateDir(info fs.FileInfo) bool { return info.IsDir() }

func writable(string) error { return nil }
